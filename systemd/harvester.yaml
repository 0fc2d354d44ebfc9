# A combine with a LiDAR on its cab and a two-antenna RTK receiver. See docs/harvester.md.
device: combine-1
bundle: wheat.bundle
state_dir: /var/lib/edge-biomass
mqtt:
  url: mqtt://127.0.0.1:1883
harvester: # Set these for your own machine and crop.
  target_kg_s: 18
  cut_fraction: 0.85
  moisture: live # from the machine, or a figure such as 13%
  header: {width_m: 9, ahead_m: 4}
  antenna_height_m: 3.9
  slant_deg: 25 # below level, of the scans that the model was trained on
  min_speed_m_s: 0.5
  max_speed_m_s: 2.5
lidar:
  lever_arm_m: [0.8, 0, -0.2] # forward, left and up from the antenna
  mount_deg: [0, 26, 0] # roll, pitch and yaw
  level: true # NMEA gives no roll or pitch.
sources:
  - {type: velodyne, port: 2368}
  - {type: nmea, url: /dev/ttyUSB0}
