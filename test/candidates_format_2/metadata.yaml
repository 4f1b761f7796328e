rosbag2_bagfile_information:
  compression_format: ''
  compression_mode: ''
  custom_data: null
  duration:
    nanoseconds: 2000000000
  files:
  - duration:
      nanoseconds: 2000000000
    message_count: 3
    path: candidates_format_2.mcap
    starting_time:
      nanoseconds_since_epoch: 50000000000
  message_count: 3
  relative_file_paths:
  - candidates_format_2.mcap
  ros_distro: rosbags
  starting_time:
    nanoseconds_since_epoch: 50000000000
  storage_identifier: mcap
  topics_with_message_count:
  - message_count: 2
    topic_metadata:
      name: /candidates
      offered_qos_profiles: ''
      serialization_format: cdr
      type: vpr_audit_ros/msg/Candidate
      type_description_hash: 
        RIHS01_c4d5b367f007a8c1bf0dbabddc4d3a0df3fe151eee21ebeb3133be3e4efb97b2
  - message_count: 1
    topic_metadata:
      name: /matches
      offered_qos_profiles: ''
      serialization_format: cdr
      type: vpr_audit_ros/msg/Match
      type_description_hash: 
        RIHS01_debd6499e8e9cc4dad78b0736048e6b0bdab2c288c97a17370f980c1f4ef5a1c
  version: 8
