# A stub of `vivado ... -source SCRIPT`. It appends each command to calls.tsv, and writes the
# files that a run would. VIVADO_PROGRESS, VIVADO_WNS and so on set the run's properties.

set calls [open [file join [pwd] calls.tsv] w]
fconfigure $calls -buffering line -encoding utf-8

proc record_call {args} {
    puts $::calls [string map {"\n" " "} [join $args "\t"]]
}

proc define_stub {name {body {}}} {
    proc $name {args} "record_call $name {*}\$args\n$body"
}

foreach name {
    apply_bd_automation assign_bd_address connect_bd_intf_net connect_bd_net create_bd_cell
    generate_target make_wrapper open_run report_timing_summary report_utilization save_bd_design
    read_saif report_power
    set_property update_compile_order validate_bd_design
} {
    define_stub $name
}

foreach name {get_bd_cells get_bd_intf_pins get_bd_pins get_clocks get_files get_runs} {
    proc $name {pattern} {return $pattern}
}
proc current_fileset {} {return sources_1}
proc get_ipdefs {pattern} {list [string map {* 10.0} $pattern] [string map {* 9.1} $pattern]}

proc get_property {name object} {
    set variable VIVADO_[lindex [split $name .] end]
    if {[info exists ::env($variable)]} {return $::env($variable)}
    dict get {PROGRESS 100% PERIOD 10.312 STATS.WNS 1.25 STATS.WHS 0.02 STATS.TPWS 0 SLACK 0.5} $name
}

define_stub create_project {
    set ::project [lindex $args 2]/[lindex $args 1]
    file mkdir [lindex $args 2]
}
define_stub create_bd_design {set ::design [lindex $args 0]}
define_stub add_files {
    foreach path [lindex $args end] {
        if {![file exists $path]} {error "no file $path"}
    }
}
define_stub launch_runs {
    foreach path [list $::project.runs/impl_1/${::design}_wrapper.bit \
            $::project.gen/sources_1/bd/$::design/hw_handoff/$::design.hwh] {
        file mkdir [file dirname $path]
        set file [open $path w]
        puts -nonewline $file "new [file extension $path]"
        close $file
    }
}
foreach name {
    get_timing_paths opt_design phys_opt_design place_design read_verilog read_xdc route_design
    synth_design
} {
    define_stub $name
}
define_stub write_bitstream {
    set file [open [lindex $args end] w]
    puts -nonewline $file "new .bit"
    close $file
}
define_stub wait_on_run {
    if {[get_property PROGRESS impl_1] ne "100%"} {error "Failed runs(s) : 'impl_1'"}
}

proc record_definition {command operation} {record_call proc [lindex $command 1]}
trace add execution proc enter record_definition

source [lindex $argv end]
