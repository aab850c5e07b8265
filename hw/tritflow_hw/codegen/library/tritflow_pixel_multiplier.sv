// Outputs (element + INPUT_OFFSET) * factor - OUTPUT_OFFSET, with a factor for each pixel position.
//
// A frame is ROW_COUNT x COLUMN_COUNT x FOLD_COUNT beats of PIXEL_COUNT x LANE_COUNT elements. Rows
// and columns are divided into segments of equal factors, as in tritflow_segment_counter. FACTORS
// is row segments x column segments x pixels, least significant first.
//
// Each stage adds the partial product of one factor bit, modulo 2**OUTPUT_WIDTH, so no DSP is
// inferred. Latency is FACTOR_WIDTH cycles. out_data is not held.
`default_nettype none

module tritflow_pixel_multiplier #(
    parameter int PIXEL_COUNT          = 1,
    parameter int LANE_COUNT           = 1,
    parameter int INPUT_WIDTH          = 8,
    parameter int FACTOR_WIDTH         = 2,
    parameter int OUTPUT_WIDTH         = 10,
    parameter int INPUT_OFFSET         = 0,
    parameter int OUTPUT_OFFSET        = 0,
    parameter int ROW_COUNT            = 1,
    parameter int COLUMN_COUNT         = 1,
    parameter int FOLD_COUNT           = 1,
    parameter int ROW_SEGMENT_COUNT    = 1,
    parameter int COLUMN_SEGMENT_COUNT = 1,

    parameter logic [   32*ROW_SEGMENT_COUNT-1:0] ROW_SEGMENT_ENDS    = '0,
    parameter logic [32*COLUMN_SEGMENT_COUNT-1:0] COLUMN_SEGMENT_ENDS = '0,

    parameter logic [ROW_SEGMENT_COUNT*COLUMN_SEGMENT_COUNT*PIXEL_COUNT*FACTOR_WIDTH-1:0] FACTORS = '1
) (
    input  wire                                           clk,
    input  wire                                           rst,
    input  wire                                           in_valid,
    input  wire [ PIXEL_COUNT*LANE_COUNT*INPUT_WIDTH-1:0] in_data,
    output wire                                           out_valid,
    output wire [PIXEL_COUNT*LANE_COUNT*OUTPUT_WIDTH-1:0] out_data
);
  /* verilator lint_off GENUNNAMED */
  if (PIXEL_COUNT < 1) $error("PIXEL_COUNT must be at least 1");
  if (LANE_COUNT < 1) $error("LANE_COUNT must be at least 1");
  if (INPUT_WIDTH < 1) $error("INPUT_WIDTH must be at least 1");
  if (FACTOR_WIDTH < 1) $error("FACTOR_WIDTH must be at least 1");
  if (OUTPUT_WIDTH < 1) $error("OUTPUT_WIDTH must be at least 1");
  if (ROW_COUNT < 1) $error("ROW_COUNT must be at least 1");
  if (COLUMN_COUNT < 1) $error("COLUMN_COUNT must be at least 1");
  if (FOLD_COUNT < 1) $error("FOLD_COUNT must be at least 1");
  if (ROW_SEGMENT_COUNT < 1 || ROW_SEGMENT_COUNT > ROW_COUNT)
    $error("ROW_SEGMENT_COUNT must be from 1 to ROW_COUNT");
  if (COLUMN_SEGMENT_COUNT < 1 || COLUMN_SEGMENT_COUNT > COLUMN_COUNT)
    $error("COLUMN_SEGMENT_COUNT must be from 1 to COLUMN_COUNT");
  /* verilator lint_on GENUNNAMED */

  localparam int WORD_WIDTH = PIXEL_COUNT * FACTOR_WIDTH;
  localparam int ROW_INDEX_WIDTH = ROW_SEGMENT_COUNT > 1 ? $clog2(ROW_SEGMENT_COUNT) : 1;
  localparam int COLUMN_INDEX_WIDTH = COLUMN_SEGMENT_COUNT > 1 ? $clog2(COLUMN_SEGMENT_COUNT) : 1;

  wire [ROW_INDEX_WIDTH-1:0] row_segment;
  wire [COLUMN_INDEX_WIDTH-1:0] column_segment;
  wire last_fold, last_column;
  /* verilator lint_off PINCONNECTEMPTY */
  tritflow_counter #(.COUNT(FOLD_COUNT)) fold_counter (
      .clk, .rst, .step(in_valid), .index(), .last(last_fold), .last_d());
  tritflow_segment_counter #(
      .COUNT(COLUMN_COUNT), .SEGMENT_COUNT(COLUMN_SEGMENT_COUNT), .SEGMENT_ENDS(COLUMN_SEGMENT_ENDS)
  ) column_counter (
      .clk, .rst, .step(in_valid && last_fold), .index(column_segment), .last(last_column));
  tritflow_segment_counter #(
      .COUNT(ROW_COUNT), .SEGMENT_COUNT(ROW_SEGMENT_COUNT), .SEGMENT_ENDS(ROW_SEGMENT_ENDS)
  ) row_counter (
      .clk, .rst, .step(in_valid && last_fold && last_column), .index(row_segment), .last());
  /* verilator lint_on PINCONNECTEMPTY */

  // An array, so that synthesis sees a multiplexer of constants and no index arithmetic.
  wire [WORD_WIDTH-1:0] words[2**(ROW_INDEX_WIDTH+COLUMN_INDEX_WIDTH)];
  for (genvar row = 0; row < 2 ** ROW_INDEX_WIDTH; row++) begin : g_row
    for (genvar column = 0; column < 2 ** COLUMN_INDEX_WIDTH; column++) begin : g_column
      localparam int INDEX =
          row % ROW_SEGMENT_COUNT * COLUMN_SEGMENT_COUNT + column % COLUMN_SEGMENT_COUNT;
      assign words[row*2**COLUMN_INDEX_WIDTH+column] = FACTORS[INDEX*WORD_WIDTH+:WORD_WIDTH];
    end
  end

  logic [WORD_WIDTH-1:0] factors_q;
  logic [FACTOR_WIDTH-1:0] valid_q;
  always_ff @(posedge clk) begin
    factors_q <= words[{row_segment, column_segment}];
    valid_q   <= rst ? '0 : FACTOR_WIDTH'({valid_q, in_valid});
  end
  assign out_valid = valid_q[FACTOR_WIDTH-1];

  for (genvar element = 0; element < PIXEL_COUNT * LANE_COUNT; element++) begin : g_element
    for (genvar stage = 0; stage < FACTOR_WIDTH; stage++) begin : g_stage
      logic [FACTOR_WIDTH-1:stage] factor;
      logic [OUTPUT_WIDTH-1:0] value, sum, sum_q;
      if (stage == 0) begin : g_first
        assign factor = factors_q[element/LANE_COUNT*FACTOR_WIDTH+:FACTOR_WIDTH];
        assign value =
            OUTPUT_WIDTH'(in_data[element*INPUT_WIDTH+:INPUT_WIDTH]) + OUTPUT_WIDTH'(INPUT_OFFSET);
        assign sum = OUTPUT_WIDTH'(-OUTPUT_OFFSET);
      end else begin : g_subsequent
        always_ff @(posedge clk) begin
          factor <= g_stage[stage-1].factor[FACTOR_WIDTH-1:stage];
          value  <= g_stage[stage-1].value << 1;
        end
        assign sum = g_stage[stage-1].sum_q;
      end
      always_ff @(posedge clk) sum_q <= sum + (factor[stage] ? value : '0);
    end
    assign out_data[element*OUTPUT_WIDTH+:OUTPUT_WIDTH] = g_stage[FACTOR_WIDTH-1].sum_q;
  end
endmodule

`default_nettype wire
