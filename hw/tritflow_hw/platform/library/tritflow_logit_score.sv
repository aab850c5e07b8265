// Computes 2 * MULTIPLIERS[index] * code + BIASES[index] modulo 2**SCORE_WIDTH, a bit each cycle.
//
// The result is ready, and then held, CODE_WIDTH + 1 cycles after `restart` falls.
`default_nettype none

module tritflow_logit_score #(
    parameter int                                  LOGIT_COUNT = 2,
    parameter int                                  INDEX_WIDTH = 1,
    parameter int                                  CODE_WIDTH  = 8,
    parameter int                                  SCORE_WIDTH = 16,
    parameter logic [LOGIT_COUNT*SCORE_WIDTH-1:0] MULTIPLIERS = '0,
    parameter logic [LOGIT_COUNT*SCORE_WIDTH-1:0] BIASES      = '0
) (
    input  wire                    clk,
    input  wire                    restart,
    input  wire  [INDEX_WIDTH-1:0] index,
    input  wire  [ CODE_WIDTH-1:0] code,
    output logic [SCORE_WIDTH-1:0] score
);
  /* verilator lint_off GENUNNAMED */
  if (LOGIT_COUNT < 1) $error("LOGIT_COUNT must be at least 1");
  if (INDEX_WIDTH < 1) $error("INDEX_WIDTH must be at least 1");
  if (INDEX_WIDTH < $clog2(LOGIT_COUNT)) $error("INDEX_WIDTH must be at least $clog2(LOGIT_COUNT)");
  if (CODE_WIDTH < 1) $error("CODE_WIDTH must be at least 1");
  if (SCORE_WIDTH < 1) $error("SCORE_WIDTH must be at least 1");
  /* verilator lint_on GENUNNAMED */

  localparam int STEP_WIDTH = $clog2(CODE_WIDTH + 1);

  logic done_q;
  logic [STEP_WIDTH-1:0] step_q;  // Counts down: the code's bits, highest first, and then the bias.
  wire [CODE_WIDTH:0] step_bits = {code, 1'b0};

  logic [SCORE_WIDTH-1:0] addend;
  always_comb begin
    addend = '0;
    for (int logit = 0; logit < LOGIT_COUNT; logit++) begin
      if (index == INDEX_WIDTH'(logit)) begin
        if (step_q == '0) addend = BIASES[logit*SCORE_WIDTH+:SCORE_WIDTH];
        else if (step_bits[step_q]) addend = MULTIPLIERS[logit*SCORE_WIDTH+:SCORE_WIDTH];
      end
    end
  end

  always_ff @(posedge clk) begin
    if (restart) begin
      {score, done_q} <= '0;
      step_q          <= STEP_WIDTH'(CODE_WIDTH);
    end else if (!done_q) begin
      score  <= (score << 1) + addend;
      step_q <= step_q - 1'b1;
      done_q <= step_q == '0;
    end
  end
endmodule

`default_nettype wire
