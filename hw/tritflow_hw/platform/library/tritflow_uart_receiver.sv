// Receives 8N1 bytes. A bit lasts 2**PHASE_WIDTH / PHASE_STEP cycles, which is at least 4.
//
// `bit_valid` marks each data bit, and `byte_valid` follows in the stop bit. `data` is held until
// the next byte's first data bit. The stop bit is not checked, as the link has a checksum.
`default_nettype none

module tritflow_uart_receiver #(
    parameter int PHASE_WIDTH = 2,
    parameter int PHASE_STEP  = 1
) (
    input  wire        clk,
    input  wire        rst,
    input  wire        uart_rx,
    output wire        bit_valid,
    output logic       bit_value,
    output logic       byte_valid,
    output logic [7:0] data
);
  /* verilator lint_off GENUNNAMED */
  if (PHASE_WIDTH < 2 || PHASE_WIDTH > 30) $error("PHASE_WIDTH must be from 2 to 30");
  if (PHASE_STEP < 1 || PHASE_STEP > 2 ** PHASE_WIDTH / 4)
    $error("PHASE_STEP must be from 1 to 2 ** PHASE_WIDTH / 4");
  /* verilator lint_on GENUNNAMED */

  // The first tick is in the middle of the start bit. Detecting the edge takes two cycles.
  localparam int MAX_PHASE = 2 ** PHASE_WIDTH - 1;
  localparam int CENTRED_PHASE = 2 ** (PHASE_WIDTH - 1) + 2 * PHASE_STEP;
  localparam int START_PHASE = CENTRED_PHASE < MAX_PHASE ? CENTRED_PHASE : MAX_PHASE;

  (* async_reg = "true" *) logic metastable_q;
  always_ff @(posedge clk) {bit_value, metastable_q} <= {metastable_q, uart_rx};

  logic busy_q, tick_q;
  logic [PHASE_WIDTH-1:0] phase_q;
  logic [3:0] bit_index_q;  // 15 is the start bit, 0 to 7 are data, and 8 is the stop bit.
  wire is_start_bit = bit_index_q[3] && bit_index_q[0];
  wire is_stop_bit = bit_index_q[3] && !bit_index_q[0];
  assign bit_valid = tick_q && !bit_index_q[3];

  always_ff @(posedge clk) begin
    if (busy_q) begin
      {tick_q, phase_q} <= {1'b0, phase_q} + (PHASE_WIDTH + 1)'(PHASE_STEP);
      if (tick_q) bit_index_q <= bit_index_q + 1'b1;
      // A start bit that has ended by its middle is a glitch.
      if (tick_q && (is_stop_bit || (is_start_bit && bit_value))) busy_q <= 1'b0;
    end else begin
      {tick_q, phase_q} <= (PHASE_WIDTH + 1)'(START_PHASE);
      bit_index_q       <= '1;
      busy_q            <= !bit_value;
    end
    if (bit_valid) data <= {bit_value, data[7:1]};
    byte_valid <= tick_q && is_stop_bit;
    if (rst) busy_q <= 1'b0;
  end
endmodule

`default_nettype wire
