subdir('lib')
subdir('analysis')
subdir('cli')
