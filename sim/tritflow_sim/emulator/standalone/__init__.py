"""An emulated board without a processor: `tritflow_board` in Verilator, behind a serial port."""
