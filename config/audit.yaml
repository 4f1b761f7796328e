# A starting point for params_file:= and --config. These are the defaults; docs/settings.md lists every setting.
/**:
  ros__parameters:
    judge: vlm
    model: Qwen/Qwen2.5-VL-7B-Instruct
    precision: auto       # nf4 for a 12 GB GPU
    deadline: 30.0        # raise it if a VLM runs on a CPU
    base_frame: base_link
    map_path: ""          # a folder, to keep the map from one launch to the next
