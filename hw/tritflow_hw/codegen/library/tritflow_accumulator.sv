// Accumulates each lane: sum = (sum << SHIFT) + input, or the maximum of the two if MAXIMUM.
//
// Consecutive beats address CONTEXT_COUNT accumulators in round-robin order. After ROUND_COUNT
// rounds the accumulators are output and set to INITIAL_VALUE. SHIFT combines the digits of a
// digit-serial sum, most significant first. Latency is 1 cycle. out_data is held until the next beat.
`default_nettype none

module tritflow_accumulator #(
    parameter int LANE_COUNT    = 1,
    parameter int INPUT_WIDTH   = 8,
    parameter int SUM_WIDTH     = 12,
    parameter int CONTEXT_COUNT = 1,
    parameter int ROUND_COUNT   = 2,
    parameter int SHIFT         = 0,
    parameter int INITIAL_VALUE = 0,
    parameter bit MAXIMUM       = 1'b0,
    parameter bit BLOCK_RAM     = 1'b0
) (
    input  wire                               clk,
    input  wire                               rst,
    input  wire                               in_valid,
    input  wire  [LANE_COUNT*INPUT_WIDTH-1:0] in_data,
    output logic                              out_valid,
    output logic [  LANE_COUNT*SUM_WIDTH-1:0] out_data
);
  /* verilator lint_off GENUNNAMED */
  if (LANE_COUNT < 1) $error("LANE_COUNT must be at least 1");
  if (INPUT_WIDTH < 1) $error("INPUT_WIDTH must be at least 1");
  if (SUM_WIDTH < 1) $error("SUM_WIDTH must be at least 1");
  if (CONTEXT_COUNT < 1) $error("CONTEXT_COUNT must be at least 1");
  if (ROUND_COUNT < 1) $error("ROUND_COUNT must be at least 1");
  if (SHIFT < 0) $error("SHIFT must be at least 0");
  /* verilator lint_on GENUNNAMED */

  localparam int INDEX_WIDTH = CONTEXT_COUNT > 1 ? $clog2(CONTEXT_COUNT) : 1;
  localparam [LANE_COUNT*SUM_WIDTH-1:0] INITIAL_SUMS = {LANE_COUNT{SUM_WIDTH'(INITIAL_VALUE)}};

  wire [INDEX_WIDTH-1:0] context_index;
  wire last_context, last_round;
  /* verilator lint_off PINCONNECTEMPTY */
  tritflow_counter #(.COUNT(CONTEXT_COUNT)) context_counter (
      .clk, .rst, .step(in_valid), .index(context_index), .last(last_context), .last_d());
  tritflow_counter #(.COUNT(ROUND_COUNT)) round_counter (
      .clk, .rst, .step(in_valid && last_context), .index(), .last(last_round), .last_d());
  /* verilator lint_on PINCONNECTEMPTY */

  logic [LANE_COUNT*SUM_WIDTH-1:0] sums_q;
  wire  [LANE_COUNT*SUM_WIDTH-1:0] sums_d;
  for (genvar lane = 0; lane < LANE_COUNT; lane++) begin : g_lane
    wire [SUM_WIDTH-1:0] sum = sums_q[lane*SUM_WIDTH+:SUM_WIDTH] << SHIFT;
    wire [SUM_WIDTH-1:0] operand = SUM_WIDTH'(in_data[lane*INPUT_WIDTH+:INPUT_WIDTH]);
    assign sums_d[lane*SUM_WIDTH+:SUM_WIDTH] =
        !MAXIMUM ? sum + operand : sum > operand ? sum : operand;
  end

  logic accumulate_q;
  always_ff @(posedge clk) begin
    accumulate_q <= in_valid;
    out_valid    <= !rst && in_valid && last_round;
    if (out_valid) out_data <= sums_d;
  end

  if (CONTEXT_COUNT == 1) begin : g_register
    wire  unused_context_index = context_index;
    logic clear_q;
    always_ff @(posedge clk) begin
      clear_q <= rst || (in_valid && last_round);
      if (clear_q) sums_q <= INITIAL_SUMS;
      else if (accumulate_q) sums_q <= sums_d;
    end
  end else begin : g_ram
    logic first_round_q;
    logic [INDEX_WIDTH-1:0] context_index_q;
    always_ff @(posedge clk) begin
      if (rst) first_round_q <= 1'b1;
      else if (in_valid && last_context) first_round_q <= last_round;
      context_index_q <= context_index;
    end
    tritflow_ram #(
        .WIDTH(LANE_COUNT * SUM_WIDTH), .DEPTH(CONTEXT_COUNT), .BLOCK_RAM(BLOCK_RAM),
        .CLEAR_VALUE(INITIAL_SUMS)
    ) ram (
        .clk, .write(accumulate_q), .write_address(context_index_q), .write_data(sums_d),
        .read(in_valid), .clear(first_round_q), .read_address(context_index), .read_data(sums_q));
  end
endmodule

`default_nettype wire
