// Runs a stimulus through the probe in four-state logic. An idle input carries X, so that any use
// of its value reaches an output. The stimulus is read at run time, from plusargs and two hex files
// that icarus.py writes, so one compilation serves every run of a design.
module tritflow_icarus_testbench;
  parameter integer DATA_WIDTH = 8;

  integer output_count, reset_cycle, drain_cycles, timeout_cycles, input_file, output_file, status;
  initial begin
    if (!$value$plusargs("output_count=%d", output_count)
        || !$value$plusargs("reset_cycle=%d", reset_cycle)
        || !$value$plusargs("drain_cycles=%d", drain_cycles)
        || !$value$plusargs("timeout_cycles=%d", timeout_cycles))
      $fatal(1, "expected +output_count, +reset_cycle, +drain_cycles and +timeout_cycles");
    input_file = $fopen("inputs.hex", "r");
    output_file = $fopen("outputs.hex", "r");
  end

  reg aclk  /* verilator public_flat_rw */ = 0;
`ifndef VERILATOR  // There, the caller drives the clock.
  always #1 aclk = !aclk;
`endif

  integer cycle = 0, idle_cycles = 0, received_count = 0;
  integer pause_cycles = 0, stall_cycles = 0;  // What remains of the next beats' delays.
  reg has_input = 0, input_last;
  reg [DATA_WIDTH-1:0] input_data;

  task read_input_beat;
    reg [DATA_WIDTH+39:0] line;  // Pause (32 bits), TLAST (8), data.
    status = $fscanf(input_file, "%h", line);
    has_input <= status == 1;
    pause_cycles <= status == 1 ? line[DATA_WIDTH+8+:32] : 0;
    input_last <= line[DATA_WIDTH];
    input_data <= cycle < reset_cycle ? ~line[DATA_WIDTH-1:0] : line[DATA_WIDTH-1:0];
  endtask

  task read_output_stall;
    reg [31:0] line;
    status = $fscanf(output_file, "%h", line);
    stall_cycles <= status == 1 ? line : 0;
  endtask

  wire aresetn = cycle != 0 && cycle != reset_cycle;
  wire input_paused = pause_cycles != 0;
  wire s_axis_tvalid = aresetn && has_input && !input_paused;
  wire s_axis_tlast = s_axis_tvalid ? input_last : 1'bx;
  wire [DATA_WIDTH-1:0] s_axis_tdata = s_axis_tvalid ? input_data : 'x;
  wire m_axis_tready = stall_cycles == 0;
  wire s_axis_tready, m_axis_tvalid, m_axis_tlast;
  wire [31:0] m_axis_tdata;

  tritflow_probe probe (.*);

  // Icarus evaluates a net only when an operand changes, but a condition in every cycle.
  wire accepts_input = s_axis_tvalid && s_axis_tready;
  wire is_complete = !has_input && received_count == output_count;
  wire is_finished = received_count > output_count
      || idle_cycles > (is_complete ? drain_cycles : timeout_cycles);

  always @(posedge aclk) begin
    cycle <= cycle + 1;
    idle_cycles <= idle_cycles + 1;
    if (aresetn) begin
      if (input_paused) begin
        pause_cycles <= pause_cycles - 1;
        idle_cycles  <= 0;
      end else if (accepts_input) begin
        read_input_beat;
        idle_cycles <= 0;
      end
      if (m_axis_tvalid) begin
        if (m_axis_tready) begin
          read_output_stall;
          received_count <= received_count + 1;
        end else stall_cycles <= stall_cycles - 1;
        idle_cycles <= 0;
      end
      // Without the delay, the probe could stop in the middle of a line of its logs.
      if (is_finished && cycle > reset_cycle) #1 $finish;
    end else begin
      if ($rewind(input_file) != 0 || $rewind(output_file) != 0) $fatal(1, "$rewind failed");
      read_input_beat;
      read_output_stall;
      {received_count, idle_cycles} <= '0;
    end
  end
endmodule
