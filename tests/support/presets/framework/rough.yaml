name: rough
_target_: scripted.Scripted
modes:
  none: rough
lossy: true
dtypes: [float32, int8]
