"""Examples of your own callbacks: `callbacks.NAME=callbacks.module.Class`."""
