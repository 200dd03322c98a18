subdir('lib')
subdir('analysis')
subdir('viewer')
subdir('cli')
