# For `foldbot flywheel`: no help from the teacher, only the policy's own episodes by advantage.
iterations: 5
advice: false
round: {rescue: 0}
mix: {demonstrations: 0.4, corrections: 0.01, rollouts: 0.6}
