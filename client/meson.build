subdir('analysis')
subdir('cli')
