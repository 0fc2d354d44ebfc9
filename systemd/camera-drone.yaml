# A drone with a camera that looks down, and an autopilot. See docs/flight.md and docs/sources.md.
device: drone-2
bundle: pasture.bundle
state_dir: /var/lib/edge-biomass
mqtt:
  url: mqtt://127.0.0.1:1883
plots:
  file: plots.geojson
camera: # Measure these for your own camera and flight.
  lever_arm_m: [0.1, 0, -0.15] # forward, left and up from the position's reference point
  mount_deg: [0, 90, 0] # roll, pitch and yaw
  lag_s: 0.12 # how late the frames arrive
  size_px: [1920, 1080]
  focal_px: 1450
  canopy_m: 0.3
  flying_height_m: 8
  field_alt_m: 141.3 # the ground of a flat field, above sea level
sources:
  - {type: video, device: /dev/video0, size: 1920x1080, format: mjpeg}
  - {type: mavlink, url: /dev/ttyACM0}
