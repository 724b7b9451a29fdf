# Learns a value function from a station's bags, from their outcomes and takeovers alone, and weights
# the policy's own frames by their advantage. Guidance and best-of-N then work on real arms.
#   foldbot train bags --checkpoint runs/real --config config/real_value.yaml
# The checkpoint must still have its advantage token and future heads: do not `drop` those.
weighting: {kind: advantage, damping: fit}
losses:
  success: 0.1
  completion: 0.1
  # These need a simulator's keypoints.
  checkpoint: 0
  keypoint_distance: 0
  wm_fast_keypoint: 0
  wm_flow_keypoint: 0
  geometry: 0
