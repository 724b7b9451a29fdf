# The paper's recipe for real arms: plain imitation, from a late simulation checkpoint.
#   foldbot train --preset full --checkpoint runs/sim --config config/real_finetune.yaml
# Point the sources at your own folders, and delete those that you do not have.
buckets: {organisers: 0.6, own: 0.3, sim: 0.1}
sources:
  - {path: data/challenge_real, bucket: organisers, discount_idle: true}
  - {path: bags/teleoperation, bucket: own, speed: 1.5, discount_idle: true}
  - {path: bags/dagger, bucket: own, speed: 2.0, discount_idle: true}
  # From `foldbot collect --real-format`.
  - {path: data/real_format, bucket: sim, speed: 0.65, skip_long_pants_grasp: true}

weighting: {kind: imitation, operator: 2.0, policy: 0.3, doomed: 0, window_s: 5}

adapt:
  refit: true  # new statistics and FAST tokens, at the first source's rate
  rotate_top_image: false
  drop: [advantage, future_heads, keypoint_head]
losses: {garment_type: 0.1, completion: 0.1, success: 0, checkpoint: 0, ttc: 0, geometry: 0}

# The paper's warm-up is longer than its run, so its rate never peaks or decays. This one does both.
steps: 50000
optimiser: {rate: 5.0e-5, warm_up_steps: 1000, decay: cosine}

augmentation:
  each_camera: true
  crop: 0.92
  rotation_deg: 3
  zoom: 0.05
  shift: 0.045  # 10 pixels of 224
  brightness: 0.25
  contrast: 0.3
  saturation: 0.3
  hue: 0.03
  blur_chance: 0.3
  blur_sigma_px: 0.8
  gamma: 0.1
  channel_gain: 0.1
  pixel_noise: 0.012
  cutout_chance: 0.3
  wrist_dropout: 0.05
  state_noise: 0.02
  state_dropout: 0.05
  joint_gain: 0.02

knobs: {execute_steps: 5, anchor_steps: 1, temperature: 0.9}
