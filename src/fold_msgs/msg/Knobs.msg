# The settings that shape inference and playback. docs/policy.md explains each.
uint32 execute_steps 5
float64 playback_stretch 1.0
uint32 anchor_steps 3
float64 inpaint_until 0.5
float64 guidance_scale 1.0
float64 temperature 0.7
uint32 candidates 1
bool pick_at_random false
uint32 euler_steps 10
float64 explore_noise 0.0
