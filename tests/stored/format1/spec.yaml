format: 1
name: stored
preset: ultralytics
resize: {height: 96, width: 128, upscale: false}
pad: {fill: [0, 96, 160]}
tensor: {color: bgr, mean: [0.4, 0.5, 0.6], std: 0.25, mask: true}
serving: {guard: true}
