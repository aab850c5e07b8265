// Gives the index of each frame's first largest score, which `accept` delivers one at a time.
//
// With one logit, the class is 1 if its score exceeds THRESHOLD. A `dropped` beat changes nothing,
// and `inactive` on a frame's last beat lowers `class_valid`.
`default_nettype none

module tritflow_argmax #(
    parameter int                     LOGIT_COUNT = 2,
    parameter int                     INDEX_WIDTH = 1,
    parameter int                     SCORE_WIDTH = 8,
    parameter logic [SCORE_WIDTH-1:0] THRESHOLD   = '0
) (
    input  wire                    clk,
    input  wire                    rst,
    input  wire                    accept,
    input  wire                    dropped,
    input  wire                    inactive,
    input  wire  [SCORE_WIDTH-1:0] score,
    output logic [INDEX_WIDTH-1:0] logit_index,
    output logic [INDEX_WIDTH-1:0] class_index,
    output logic                   class_valid
);
  /* verilator lint_off GENUNNAMED */
  if (LOGIT_COUNT < 1) $error("LOGIT_COUNT must be at least 1");
  if (INDEX_WIDTH < 1) $error("INDEX_WIDTH must be at least 1");
  if (INDEX_WIDTH < $clog2(LOGIT_COUNT)) $error("INDEX_WIDTH must be at least $clog2(LOGIT_COUNT)");
  if (SCORE_WIDTH < 1) $error("SCORE_WIDTH must be at least 1");
  /* verilator lint_on GENUNNAMED */

  logic [SCORE_WIDTH-1:0] max_score_q;
  logic [INDEX_WIDTH-1:0] max_index_q;
  wire is_last = logit_index == INDEX_WIDTH'(LOGIT_COUNT - 1);
  wire is_max = logit_index == '0 || score > max_score_q;
  wire [INDEX_WIDTH-1:0] max_index_d = LOGIT_COUNT == 1 ? INDEX_WIDTH'(score > THRESHOLD)
      : is_max ? logit_index : max_index_q;

  always_ff @(posedge clk) begin
    if (accept && !dropped) begin
      logit_index <= is_last ? '0 : logit_index + 1'b1;
      max_index_q <= max_index_d;
      if (is_max) max_score_q <= score;
      if (is_last) {class_index, class_valid} <= {max_index_d, !inactive};
    end
    if (rst) {logit_index, class_valid} <= '0;
  end
endmodule

`default_nettype wire
