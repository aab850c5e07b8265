// Saturates an input word (signed if MIN_VALUE < 0) to MIN_VALUE..MAX_VALUE. If BIPOLAR, a negative
// word gives -1 and any other +1. For a full-range input this is only wiring.
`default_nettype none

module tritflow_input_saturator #(
    parameter int WIDTH     = 8,
    parameter int MIN_VALUE = 0,
    parameter int MAX_VALUE = 255,
    parameter bit BIPOLAR   = 1'b0
) (
    input  wire        [WIDTH-1:0] in_word,
    output wire signed [  WIDTH:0] value
);
  /* verilator lint_off GENUNNAMED */
  if (WIDTH < 1) $error("WIDTH must be at least 1");
  if (MIN_VALUE > MAX_VALUE) $error("MIN_VALUE must be at most MAX_VALUE");
  /* verilator lint_on GENUNNAMED */

  localparam bit SIGNED = MIN_VALUE < 0;
  // Adding BIAS flips the sign bit, after which words compare as unsigned numbers.
  localparam int BIAS = SIGNED ? 2 ** (WIDTH - 1) : 0;

  // Bit by bit, so that a comparison with a constant maps to a LUT or two and no carry chain.
  function automatic logic is_greater(input logic [WIDTH-1:0] a, input logic [WIDTH-1:0] b);
    is_greater = 1'b0;
    for (int i = 0; i < WIDTH; i++) is_greater = a[i] == b[i] ? is_greater : a[i];
  endfunction

  wire [WIDTH-1:0] biased = in_word ^ WIDTH'(BIAS);
  wire below = MIN_VALUE + BIAS > 0 && is_greater(WIDTH'(MIN_VALUE + BIAS), biased);
  wire above = MAX_VALUE + BIAS < 2 ** WIDTH - 1 && is_greater(biased, WIDTH'(MAX_VALUE + BIAS));
  assign value = BIPOLAR ? {{WIDTH{in_word[WIDTH-1]}}, 1'b1}
      : below ? (WIDTH + 1)'(MIN_VALUE) : above ? (WIDTH + 1)'(MAX_VALUE)
      : {SIGNED && in_word[WIDTH-1], in_word};
endmodule

`default_nettype wire
