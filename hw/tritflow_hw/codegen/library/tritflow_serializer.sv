// Outputs the COUNT words of a held input beat in sequence, least significant first, with the
// timing of tritflow_repeater. Each level is a multiplexer of up to 16 words and a register, so
// latency is LEVEL_COUNT cycles. out_data is held until the next beat.
`default_nettype none

module tritflow_serializer #(
    parameter int WIDTH       = 8,
    parameter int COUNT       = 2,
    parameter int INTERVAL    = 1,
    parameter int LINE_LENGTH = 1,
    parameter int LAST_COUNT  = COUNT
) (
    input  wire                   clk,
    input  wire                   rst,
    input  wire                   in_valid,
    input  wire [COUNT*WIDTH-1:0] in_data,
    output wire                   out_valid,
    output wire [      WIDTH-1:0] out_data
);
  /* verilator lint_off GENUNNAMED */
  if (WIDTH < 1) $error("WIDTH must be at least 1");
  if (COUNT < 2) $error("COUNT must be at least 2");
  if (INTERVAL < 1) $error("INTERVAL must be at least 1");
  if (LINE_LENGTH < 1) $error("LINE_LENGTH must be at least 1");
  if (LAST_COUNT < 1 || LAST_COUNT > COUNT) $error("LAST_COUNT must be from 1 to COUNT");
  /* verilator lint_on GENUNNAMED */

  localparam int INDEX_WIDTH = $clog2(COUNT);
  localparam int LEVEL_COUNT = (INDEX_WIDTH + 3) / 4;

  wire                   valid;
  wire [INDEX_WIDTH-1:0] index;
  tritflow_repeater #(
      .COUNT(COUNT), .INTERVAL(INTERVAL), .LINE_LENGTH(LINE_LENGTH), .LAST_COUNT(LAST_COUNT)
  ) repeater (
      .clk, .rst, .in_valid, .out_valid(valid), .index);

  for (genvar level = 0; level < LEVEL_COUNT; level++) begin : g_level
    localparam int INPUT_COUNT = (COUNT - 1) / 16 ** level + 1;
    localparam int OUTPUT_COUNT = (INPUT_COUNT + 15) / 16;
    localparam int SELECT_WIDTH = INDEX_WIDTH - 4 * level;

    wire  [ INPUT_COUNT*WIDTH-1:0] words;
    wire  [OUTPUT_COUNT*WIDTH-1:0] selected;
    logic [OUTPUT_COUNT*WIDTH-1:0] selected_q;
    logic [      SELECT_WIDTH-1:0] select_q;
    logic                          valid_q;

    if (level == 0) begin : g_first
      assign words = in_data;
      always_ff @(posedge clk) begin
        valid_q  <= !rst && valid;
        select_q <= index;
      end
    end else begin : g_subsequent
      assign words = g_level[level-1].selected_q;
      always_ff @(posedge clk) begin
        valid_q  <= !rst && g_level[level-1].valid_q;
        select_q <= g_level[level-1].select_q[SELECT_WIDTH+3:4];
      end
    end

    for (genvar group = 0; group < OUTPUT_COUNT; group++) begin : g_group
      localparam int WORD_COUNT = group < OUTPUT_COUNT - 1 ? 16 : INPUT_COUNT - 16 * group;
      if (WORD_COUNT == 1) begin : g_wire
        assign selected[group*WIDTH+:WIDTH] = words[16*group*WIDTH+:WIDTH];
      end else begin : g_multiplexer
        tritflow_multiplexer #(.WIDTH(WIDTH), .COUNT(WORD_COUNT)) multiplexer (
            .words(words[16*group*WIDTH+:WORD_COUNT*WIDTH]),
            .select(select_q[$clog2(WORD_COUNT)-1:0]), .selected(selected[group*WIDTH+:WIDTH]));
      end
    end
    always_ff @(posedge clk) if (valid_q) selected_q <= selected;
  end

  assign out_valid = g_level[LEVEL_COUNT-1].valid_q;
  assign out_data  = g_level[LEVEL_COUNT-1].selected_q;
endmodule

`default_nettype wire
