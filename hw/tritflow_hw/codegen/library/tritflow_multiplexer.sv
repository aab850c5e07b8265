// Word number `select` of COUNT words, the first in the least significant bits.
`default_nettype none

module tritflow_multiplexer #(
    parameter int WIDTH = 8,
    parameter int COUNT = 2
) (
    input  wire [  COUNT*WIDTH-1:0] words,
    input  wire [$clog2(COUNT)-1:0] select,
    output wire [        WIDTH-1:0] selected
);
  /* verilator lint_off GENUNNAMED */
  if (WIDTH < 1) $error("WIDTH must be at least 1");
  if (COUNT < 2) $error("COUNT must be at least 2");
  /* verilator lint_on GENUNNAMED */

  assign selected = words[select*WIDTH+:WIDTH];
endmodule

`default_nettype wire
