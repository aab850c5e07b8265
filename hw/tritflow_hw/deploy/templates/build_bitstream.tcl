{% import "macros.tcl" as macros %}
# Builds tritflow.bit and tritflow.hwh for the {{ board.title }}, beside this script.
# Needs Vivado 2020.2 or newer, and no board files:
#
#   vivado -mode batch -source build_bitstream.tcl
#
#   processor --control_bus--> dma --pixels--> accelerator
#       ^------memory_bus------' ^----logits-------'

cd [file dirname [file normalize [info script]]]

{{ macros.define_fail() }}

proc tritflow_add_ip {type name settings} {
    set latest_vlnv [lindex [lsort -dictionary [get_ipdefs xilinx.com:ip:$type:*]] end]
    create_bd_cell -type ip -vlnv $latest_vlnv $name
    if {[llength $settings]} {
        set_property -dict $settings [get_bd_cells $name]
    }
}

proc tritflow_connect_bus {master slave} {
    connect_bd_intf_net [get_bd_intf_pins $master] [get_bd_intf_pins $slave]
}

proc tritflow_connect_net {source sinks} {
    foreach sink $sinks {
        connect_bd_net [get_bd_pins $source] [get_bd_pins $sink]
    }
}

create_project -force tritflow vivado -part {{ board.device.part }}
{% for source in manifest.sources %}
add_files -norecurse [list {{ source | tcl }}]
{% endfor %}
add_files -norecurse -fileset constrs_1 constraints.xdc
update_compile_order -fileset sources_1

create_bd_design system

# The board's boot loader sets up the memory and the pins. Only the ports to the logic matter here.
{% if board.device.family.name == "zynq-7000" %}
tritflow_add_ip processing_system7 processor {}
apply_bd_automation -rule xilinx.com:bd_rule:processing_system7 \
    -config {make_external "FIXED_IO, DDR" Master "Disable" Slave "Disable"} \
    [get_bd_cells processor]
set_property -dict {
    CONFIG.PCW_USE_M_AXI_GP0 1
    CONFIG.PCW_USE_S_AXI_HP0 1
    CONFIG.PCW_S_AXI_HP0_DATA_WIDTH 64
    CONFIG.PCW_FPGA0_PERIPHERAL_FREQMHZ {{ "%g" % manifest.clock_mhz }}
} [get_bd_cells processor]
set control_port processor/M_AXI_GP0
set memory_port processor/S_AXI_HP0
set port_clocks {processor/M_AXI_GP0_ACLK processor/S_AXI_HP0_ACLK}
set clock_pin processor/FCLK_CLK0
set reset_pin processor/FCLK_RESET0_N
set clock_name clk_fpga_0
{% else %}
tritflow_add_ip zynq_ultra_ps_e processor {
    CONFIG.PSU__USE__M_AXI_GP0 1
    CONFIG.PSU__USE__M_AXI_GP1 0
    CONFIG.PSU__USE__M_AXI_GP2 0
    CONFIG.PSU__USE__S_AXI_GP2 1
    CONFIG.PSU__SAXIGP2__DATA_WIDTH 128
    CONFIG.PSU__FPGA_PL0_ENABLE 1
    CONFIG.PSU__CRL_APB__PL0_REF_CTRL__SRCSEL IOPLL
    CONFIG.PSU__CRL_APB__PL0_REF_CTRL__FREQMHZ {{ "%g" % manifest.clock_mhz }}
}
set control_port processor/M_AXI_HPM0_FPD
set memory_port processor/S_AXI_HP0_FPD
set port_clocks {processor/maxihpm0_fpd_aclk processor/saxihp0_fpd_aclk}
set clock_pin processor/pl_clk0
set reset_pin processor/pl_resetn0
set clock_name clk_pl_0
{% endif %}

tritflow_add_ip axi_dma dma {
    CONFIG.c_include_sg 0
    CONFIG.c_sg_include_stscntrl_strm 0
    CONFIG.c_sg_length_width 26
    CONFIG.c_include_mm2s_dre 0
    CONFIG.c_include_s2mm_dre 0
    CONFIG.c_m_axi_mm2s_data_width {{ 8 * [8, manifest.bytes_per_beat] | max }}
    CONFIG.c_m_axis_mm2s_tdata_width {{ 8 * manifest.bytes_per_beat }}
    CONFIG.c_mm2s_burst_size 128
    CONFIG.c_m_axi_s2mm_data_width 64
    CONFIG.c_s_axis_s2mm_tdata_width 32
}
tritflow_add_ip smartconnect control_bus {CONFIG.NUM_SI 1 CONFIG.NUM_MI 1}
tritflow_add_ip smartconnect memory_bus {CONFIG.NUM_SI 2 CONFIG.NUM_MI 1}
tritflow_add_ip proc_sys_reset resets {}
create_bd_cell -type module -reference {{ manifest.top | tcl }} accelerator

tritflow_connect_bus $control_port control_bus/S00_AXI
tritflow_connect_bus control_bus/M00_AXI dma/S_AXI_LITE
tritflow_connect_bus dma/M_AXI_MM2S memory_bus/S00_AXI
tritflow_connect_bus dma/M_AXI_S2MM memory_bus/S01_AXI
tritflow_connect_bus memory_bus/M00_AXI $memory_port
tritflow_connect_bus dma/M_AXIS_MM2S accelerator/s_axis
tritflow_connect_bus accelerator/m_axis dma/S_AXIS_S2MM

tritflow_connect_net $clock_pin $port_clocks
tritflow_connect_net $clock_pin {
    resets/slowest_sync_clk control_bus/aclk memory_bus/aclk accelerator/aclk
    dma/s_axi_lite_aclk dma/m_axi_mm2s_aclk dma/m_axi_s2mm_aclk
}
tritflow_connect_net $reset_pin resets/ext_reset_in
tritflow_connect_net resets/peripheral_aresetn {
    control_bus/aresetn memory_bus/aresetn dma/axi_resetn
}
# The driver recovers by resetting the DMA, which must reset the accelerator too.
tritflow_connect_net dma/mm2s_prmry_reset_out_n accelerator/aresetn

assign_bd_address
validate_bd_design
save_bd_design
set_property synth_checkpoint_mode None [get_files system.bd]
generate_target all [get_files system.bd]
make_wrapper -files [get_files system.bd] -top -import
set_property top system_wrapper [current_fileset]
update_compile_order -fileset sources_1

launch_runs impl_1 -to_step write_bitstream -jobs 4
# Newer releases raise an error here for a failed run, and older ones return.
catch {wait_on_run impl_1}
if {[get_property PROGRESS [get_runs impl_1]] ne "100%"} {
    tritflow_fail "synthesis or implementation failed; see runme.log under vivado/tritflow.runs"
}

open_run impl_1
report_timing_summary -file vivado/timing.rpt
report_utilization -hierarchical -file vivado/utilization.rpt
{{ macros.report_power(manifest) }}
set period [get_property PERIOD [get_clocks $clock_name]]
set setup [get_property STATS.WNS [get_runs impl_1]]
set hold [get_property STATS.WHS [get_runs impl_1]]
set pulse [get_property STATS.TPWS [get_runs impl_1]]
{{ macros.check_timing("setup $setup hold $hold pulse-width $pulse", "Compile with a slower --clock") }}

# The record is deleted first and written last, so it never describes another bitstream.
file delete bitstream.json
file rename -force vivado/tritflow.runs/impl_1/system_wrapper.bit tritflow.bit
file copy -force vivado/tritflow.gen/sources_1/bd/system/hw_handoff/system.hwh tritflow.hwh
{{ macros.write_record(manifest, board) }}
