# A longer fine-tune than the default, at a higher rate, for a hundred or more of a station's bags:
#   foldbot train bags --checkpoint shipped --config config/corrections.yaml
steps: 800
batch: 128
micro_batch: 64
frame_stride: 1
optimiser:
  rate: 7.0e-4
  warm_up_steps: 30
augmentation:  # a few dozen attempts show only a few dozen fabrics
  hue: 0.1
  saturation: 0.3
