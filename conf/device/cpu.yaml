name: cpu
index: 0
