rosbag2_bagfile_information:
  compression_format: ''
  compression_mode: ''
  custom_data: null
  duration:
    nanoseconds: 1
  files:
  - duration:
      nanoseconds: 1
    message_count: 2
    path: candidates_format_1.mcap
    starting_time:
      nanoseconds_since_epoch: 1
  message_count: 2
  relative_file_paths:
  - candidates_format_1.mcap
  ros_distro: rosbags
  starting_time:
    nanoseconds_since_epoch: 1
  storage_identifier: mcap
  topics_with_message_count:
  - message_count: 2
    topic_metadata:
      name: /candidates
      offered_qos_profiles: ''
      serialization_format: cdr
      type: vpr_audit_ros/msg/Candidate
      type_description_hash: 
        RIHS01_00f04f055e88fdfe6d250e1ba5f31770849dc9e04f57d1386344189504ce1051
  version: 8
