# Pins of the {{ board.title }} ({{ board.device.part }}), for Vivado.
{% for port, pin in pins.by_port.items() %}
{% set pull = "" if pins.get_pull(port) == "NONE" else " PULLTYPE PULL" ~ pins.get_pull(port) %}
set_property -dict {PACKAGE_PIN {{ pin }} IOSTANDARD {{ pins.io_standard }}{{ pull }}} [get_ports {{ "{" ~ port ~ "}" }}]
{% endfor %}

create_clock -name clk -period {{ "%.3f" % (1000 / board.oscillator_mhz) }} [get_ports clk]

# The other ports are asynchronous, and each input is synchronised.
set_false_path -from [get_ports {uart_rx{{ " reset_button" if pins.reset_button }}}]
set_false_path -to [all_outputs]

set_property BITSTREAM.GENERAL.COMPRESS TRUE [current_design]
