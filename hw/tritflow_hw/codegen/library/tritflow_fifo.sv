// A FIFO with a rate-limited output. A beat is read 2 cycles after its write at the earliest, and
// at least INTERVAL cycles after the previous read (LAST_INTERVAL after every LINE_LENGTH-th).
// out_data is held until the next beat.
`default_nettype none

module tritflow_fifo #(
    parameter int WIDTH         = 8,
    parameter int DEPTH         = 4,
    parameter int INTERVAL      = 2,
    parameter int LINE_LENGTH   = 1,
    parameter int LAST_INTERVAL = INTERVAL,
    parameter bit BLOCK_RAM     = 1'b0
) (
    input  wire             clk,
    input  wire             rst,
    input  wire             in_valid,
    input  wire [WIDTH-1:0] in_data,
    output wire             out_valid,
    output wire [WIDTH-1:0] out_data
);
  /* verilator lint_off GENUNNAMED */
  if (WIDTH < 1) $error("WIDTH must be at least 1");
  if (DEPTH < 2) $error("DEPTH must be at least 2");
  if (INTERVAL < 1) $error("INTERVAL must be at least 1");
  if (LINE_LENGTH < 1) $error("LINE_LENGTH must be at least 1");
  if (LAST_INTERVAL < 1) $error("LAST_INTERVAL must be at least 1");
  /* verilator lint_on GENUNNAMED */

  wire available, ready, last_in_line;
  wire pop = ready && available;

  tritflow_queue #(.WIDTH(WIDTH), .DEPTH(DEPTH), .BLOCK_RAM(BLOCK_RAM)) queue (
      .clk, .rst, .in_valid, .in_data, .available, .pop, .out_valid, .out_data);
  /* verilator lint_off PINCONNECTEMPTY */
  tritflow_counter #(.COUNT(LINE_LENGTH)) line_counter (
      .clk, .rst, .step(pop), .index(), .last(last_in_line), .last_d());
  tritflow_rate_limiter #(.INTERVAL(INTERVAL), .LAST_INTERVAL(LAST_INTERVAL)) rate_limiter (
      .clk, .rst, .fire(pop), .last(last_in_line), .ready, .ready_d());
  /* verilator lint_on PINCONNECTEMPTY */
endmodule

`default_nettype wire
