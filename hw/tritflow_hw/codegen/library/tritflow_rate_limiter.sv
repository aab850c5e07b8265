// After `fire` in cycle t, `ready` is low until cycle t + INTERVAL, or t + LAST_INTERVAL if `last`
// was high with it. `ready` is registered, and `ready_d` is its next value.
`default_nettype none

module tritflow_rate_limiter #(
    parameter int INTERVAL      = 2,
    parameter int LAST_INTERVAL = INTERVAL
) (
    input  wire  clk,
    input  wire  rst,
    input  wire  fire,
    input  wire  last,
    output logic ready,
    output wire  ready_d
);
  /* verilator lint_off GENUNNAMED */
  if (INTERVAL < 1) $error("INTERVAL must be at least 1");
  if (LAST_INTERVAL < 1) $error("LAST_INTERVAL must be at least 1");
  /* verilator lint_on GENUNNAMED */

  localparam int MAX_INTERVAL = INTERVAL > LAST_INTERVAL ? INTERVAL : LAST_INTERVAL;
  localparam int TIMER_WIDTH = MAX_INTERVAL > 2 ? $clog2(MAX_INTERVAL - 1) : 1;

  if (MAX_INTERVAL == 1) begin : g_always_ready
    wire unused = &{clk, rst, fire, last};
    assign ready   = 1'b1;
    assign ready_d = 1'b1;
  end else begin : g_timer
    logic [TIMER_WIDTH-1:0] timer_q;
    logic last_q;
    wire expired = timer_q == TIMER_WIDTH'((last_q ? LAST_INTERVAL : INTERVAL) - 2);
    assign ready_d =
        fire ? (last ? LAST_INTERVAL : INTERVAL) == 1 : ready || MAX_INTERVAL == 2 || expired;

    always_ff @(posedge clk) begin
      timer_q <= fire ? '0 : timer_q + 1'b1;
      if (fire) last_q <= last;
      ready <= rst || ready_d;
    end
  end
endmodule

`default_nettype wire
