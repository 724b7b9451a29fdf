# For `foldbot train`: the flywheel's recipe with no rollouts, as a control. See docs/flywheel.md.
sources: [{path: data/demos, advised: true}]
steps: 14000
optimiser: {warm_up_steps: 30}
