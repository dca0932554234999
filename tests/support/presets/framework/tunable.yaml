defaults: [scripted]
options:
  level: [1, 2]
