{% macro define_fail() %}
# Vivado's commands share this namespace, so every procedure here has a prefix.
proc tritflow_fail {reason} {
    puts "ERROR: $reason"
    exit 1
}
{%- endmacro %}

{# `checks` is Tcl that lists each check's name and slack. #}
{% macro check_timing(checks, remedy) %}
foreach {check slack} [list {{ checks }}] {
    if {![string is double -strict $slack] || $slack < 0} {
        tritflow_fail "timing is not met: $check slack is '$slack' ns at a period of $period ns.\
            {{ remedy }}; vivado/timing.rpt has the paths"
    }
}
{%- endmacro %}

{% macro report_power(manifest) %}
# `tritflow sim --saif` writes the activity, with its RTL's fingerprint in the header. Without it,
# Vivado assumes default toggle rates. A failure here must not cost the bitstream.
if {[catch {
    if {[file exists activity.saif]} {
        set activity [open activity.saif]
        set header [read $activity 1024]
        close $activity
        if {[string first {{ manifest.fingerprint | tcl }} $header] >= 0} {
            read_saif -out_file vivado/unmatched_nets.rpt activity.saif
        } else {
            puts "WARNING: activity.saif is for other RTL, and is not used"
        }
    }
    report_power -file vivado/power.rpt
} reason]} {
    puts "WARNING: power analysis failed: $reason"
}
{%- endmacro %}

{% macro write_record(manifest, board, platform_fingerprint=none) %}
{% set platform_entry = ', "platform_fingerprint": "%s"' % platform_fingerprint if platform_fingerprint else "" %}
set record [open vivado/bitstream.json w]
puts $record [format {{ '{{' }}"fingerprint": "%s"{{ platform_entry }}, "board": "%s", "clock_mhz": %.3f, "slack_ns": %.3f{{ '}}' }} \
    {{ manifest.fingerprint | tcl }} {{ board.name }} [expr {1000.0 / $period}] $setup]
close $record
file rename vivado/bitstream.json bitstream.json
{%- endmacro %}
