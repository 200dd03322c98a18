executable('wakeups', 'wakeups.c', dependencies: threads_dep)
