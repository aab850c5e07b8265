// Reads each input row PASS_COUNT times, to form that many output rows.
//
// A row is GROUP_COUNT groups of GROUP_LENGTH beats. From each group, a pass outputs one run of
// RUN_LENGTH beats, REPEAT_COUNT times. The run is the whole group for nearest-neighbour
// upsampling. For depth to space, a group has one run for each pass.
//
// A row's first beat is output 2 cycles after its last beat is written at the earliest, and beats
// are at least INTERVAL cycles apart. out_data is held until the next beat. There is no full flag:
// the compiler sets ROW_COUNT to the most rows that the schedule has in the buffer at once.
`default_nettype none

module tritflow_upsampler #(
    parameter int WIDTH        = 8,
    parameter int GROUP_COUNT  = 2,
    parameter int GROUP_LENGTH = 1,
    parameter int RUN_LENGTH   = GROUP_LENGTH,
    parameter int REPEAT_COUNT = 2,
    parameter int PASS_COUNT   = 2,
    parameter int ROW_COUNT    = 2,
    parameter int INTERVAL     = 1,
    parameter bit BLOCK_RAM    = 1'b0
) (
    input  wire              clk,
    input  wire              rst,
    input  wire              in_valid,
    input  wire  [WIDTH-1:0] in_data,
    output logic             out_valid,
    output wire  [WIDTH-1:0] out_data
);
  /* verilator lint_off GENUNNAMED */
  if (WIDTH < 1) $error("WIDTH must be at least 1");
  if (GROUP_COUNT < 1) $error("GROUP_COUNT must be at least 1");
  if (GROUP_LENGTH < 1) $error("GROUP_LENGTH must be at least 1");
  if (REPEAT_COUNT < 1) $error("REPEAT_COUNT must be at least 1");
  if (PASS_COUNT < 1) $error("PASS_COUNT must be at least 1");
  if (ROW_COUNT < 1) $error("ROW_COUNT must be at least 1");
  if (INTERVAL < 1) $error("INTERVAL must be at least 1");
  if (RUN_LENGTH != GROUP_LENGTH && RUN_LENGTH * PASS_COUNT != GROUP_LENGTH)
    $error("RUN_LENGTH must be GROUP_LENGTH or GROUP_LENGTH / PASS_COUNT");
  /* verilator lint_on GENUNNAMED */

  localparam int ROW_LENGTH = GROUP_COUNT * GROUP_LENGTH;
  localparam int DEPTH = ROW_COUNT * ROW_LENGTH;
  localparam int ADDRESS_WIDTH = DEPTH > 1 ? $clog2(DEPTH) : 1;
  localparam int PENDING_WIDTH = $clog2(ROW_COUNT + 1);

  // The address increments from the last beat of a run.
  localparam int REPEAT_STRIDE = 1 - RUN_LENGTH;
  localparam int GROUP_STRIDE = REPEAT_STRIDE + GROUP_LENGTH;
  localparam int PASS_STRIDE = GROUP_STRIDE - ROW_LENGTH + RUN_LENGTH % GROUP_LENGTH;

  logic [PENDING_WIDTH-1:0] pending_rows_q;
  wire [ADDRESS_WIDTH-1:0] write_pointer;
  wire ready, last_write, last_in_run, last_repeat, last_group, last_pass, last_row;
  wire pop = ready && pending_rows_q != '0;
  wire run_end = pop && last_in_run;
  wire group_end = run_end && last_repeat;
  wire pass_end = group_end && last_group;
  wire row_read = pass_end && last_pass;
  wire row_written = in_valid && last_write;

  /* verilator lint_off PINCONNECTEMPTY */
  tritflow_counter #(.COUNT(DEPTH)) write_counter (
      .clk, .rst, .step(in_valid), .index(write_pointer), .last(), .last_d());
  tritflow_counter #(.COUNT(ROW_LENGTH)) written_beat_counter (
      .clk, .rst, .step(in_valid), .index(), .last(last_write), .last_d());
  tritflow_counter #(.COUNT(RUN_LENGTH)) run_counter (
      .clk, .rst, .step(pop), .index(), .last(last_in_run), .last_d());
  tritflow_counter #(.COUNT(REPEAT_COUNT)) repeat_counter (
      .clk, .rst, .step(run_end), .index(), .last(last_repeat), .last_d());
  tritflow_counter #(.COUNT(GROUP_COUNT)) group_counter (
      .clk, .rst, .step(group_end), .index(), .last(last_group), .last_d());
  tritflow_counter #(.COUNT(PASS_COUNT)) pass_counter (
      .clk, .rst, .step(pass_end), .index(), .last(last_pass), .last_d());
  tritflow_counter #(.COUNT(ROW_COUNT)) row_counter (
      .clk, .rst, .step(row_read), .index(), .last(last_row), .last_d());
  tritflow_rate_limiter #(.INTERVAL(INTERVAL)) rate_limiter (
      .clk, .rst, .fire(pop), .last(1'b0), .ready, .ready_d());
  /* verilator lint_on PINCONNECTEMPTY */

  wire [ADDRESS_WIDTH-1:0] stride = ADDRESS_WIDTH'(!last_in_run ? 1 : !last_repeat ? REPEAT_STRIDE
      : !last_group ? GROUP_STRIDE : !last_pass ? PASS_STRIDE : 1);

  logic write_q;
  logic [ADDRESS_WIDTH-1:0] read_pointer_q, write_address_q, read_address_q;
  always_ff @(posedge clk) begin
    if (rst) pending_rows_q <= '0;
    else if (row_written != row_read)
      pending_rows_q <= pending_rows_q + (row_read ? '1 : PENDING_WIDTH'(1));
    if (rst || (row_read && last_row)) read_pointer_q <= '0;
    else if (pop) read_pointer_q <= read_pointer_q + stride;
    write_q         <= in_valid;
    write_address_q <= write_pointer;
    read_address_q  <= read_pointer_q;
    out_valid       <= !rst && pop;
  end

  tritflow_ram #(.WIDTH(WIDTH), .DEPTH(DEPTH), .BLOCK_RAM(BLOCK_RAM)) ram (
      .clk, .write(write_q), .write_address(write_address_q), .write_data(in_data),
      .read(out_valid), .clear(1'b0), .read_address(read_address_q), .read_data(out_data));

`ifndef SYNTHESIS
  // A row occupies the buffer from its first write until its last read.
  tritflow_overflow_check #(.CAPACITY(ROW_COUNT)) check (
      .clk, .rst, .push(in_valid && 32'(write_pointer) % ROW_LENGTH == 0), .pop(row_read));
`endif
endmodule

`default_nettype wire
