# Published once, latched, when the policy is loaded and warm.
string checkpoint
float64 rate_hz  # of the steps in its chunks
Knobs[4] knobs   # for top_long, top_short, pant_long and pant_short
uint32[] image_size  # height and width that frames may be fitted to before they are sent, if any
