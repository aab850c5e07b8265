{% import "macros.tcl" as macros %}
# Builds tritflow.bit for the {{ board.title }}, beside this script, with no project.
# Needs Vivado 2020.2 or newer, and no board files:
#
#   vivado -mode batch -source build_bitstream.tcl

cd [file dirname [file normalize [info script]]]
file mkdir vivado

{{ macros.define_fail() }}

{% for source in manifest.sources + manifest.link.sources %}
read_verilog {{ "-sv " if source.endswith(".sv") }}[list {{ source | tcl }}]
{% endfor %}
read_xdc constraints.xdc

synth_design -top {{ manifest.link.top | tcl }} -part {{ board.device.part }}
opt_design
place_design
phys_opt_design
route_design

report_timing_summary -file vivado/timing.rpt
report_utilization -hierarchical -file vivado/utilization.rpt
{{ macros.report_power(manifest) }}
set period [get_property PERIOD [get_clocks clk]]
set setup [get_property SLACK [get_timing_paths -setup]]
set hold [get_property SLACK [get_timing_paths -hold]]
{{ macros.check_timing("setup $setup hold $hold", "Compile for another rate") }}
write_bitstream -force vivado/tritflow.bit

# The record is deleted first and written last, so it never describes another bitstream.
file delete bitstream.json
file rename -force vivado/tritflow.bit tritflow.bit
{{ macros.write_record(manifest, board, platform_fingerprint) }}
