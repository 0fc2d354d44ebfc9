# A drone with a Velodyne and an autopilot. See docs/flight.md and docs/sources.md.
device: drone-1
bundle: wheat.bundle
state_dir: /var/lib/edge-biomass
mqtt:
  url: mqtt://127.0.0.1:1883
  # For a broker on the ground, with the password in /etc/edge-biomass/mqtt-password:
  # url: mqtts://station.local:8883
  # ca_file: ca.pem
  # username: drone-1
plots:
  file: plots.geojson
ground: alleys # or a terrain model's file
lidar: # Measure these on your own drone.
  lever_arm_m: [0.1, 0, -0.2] # forward, left and up from the position's reference point
  mount_deg: [0, 90, 0] # roll, pitch and yaw
sources:
  - {type: velodyne, port: 2368}
  - {type: mavlink, url: /dev/ttyACM0}
record: {folder: /var/lib/edge-biomass/raw, quota_gb: 20}
