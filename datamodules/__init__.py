"""Examples of your own DataModule: `datamodule=datamodules.module.Class`."""
