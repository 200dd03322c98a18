executable('sonde-demo', 'demo.c')
