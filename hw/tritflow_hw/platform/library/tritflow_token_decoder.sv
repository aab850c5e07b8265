// Converts buffered tokens to AXI-Stream beats, first byte in the lowest lane.
//
// A LAST command gives TLAST to the beat that the next byte completes. An END command frees its
// packet's slot, and raises `credit_pending` until the transmitter has told the host.
`default_nettype none

module tritflow_token_decoder #(
    parameter int BYTES_PER_BEAT = 1
) (
    input  wire                         clk,
    input  wire                         rst,
    input  wire                         token_valid,
    input  wire  [                 8:0] token,
    output wire                         pop,
    output wire                         pop_packet,
    output logic                        credit_pending,
    input  wire                         credit_sent,
    output logic [8*BYTES_PER_BEAT-1:0] s_axis_tdata,
    output logic                        s_axis_tvalid,
    input  wire                         s_axis_tready,
    output logic                        s_axis_tlast
);
  /* verilator lint_off GENUNNAMED */
  if (BYTES_PER_BEAT != 2 ** $clog2(BYTES_PER_BEAT))
    $error("BYTES_PER_BEAT must be a power of two");
  /* verilator lint_on GENUNNAMED */

  // END and LAST are the only commands in a committed packet, and bit 0 distinguishes them.
  wire is_data = !token[8], is_last = token[8] && token[0], is_end = token[8] && !token[0];
  wire beat_is_free = !s_axis_tvalid || s_axis_tready;
  wire completes_beat;
  assign pop        = token_valid && beat_is_free && !is_end;
  assign pop_packet = token_valid && is_end && !credit_pending;

  if (BYTES_PER_BEAT == 1) begin : g_byte
    assign completes_beat = 1'b1;
    always_ff @(posedge clk) if (beat_is_free) s_axis_tdata <= token[7:0];
  end else begin : g_beat
    logic [$clog2(BYTES_PER_BEAT)-1:0] lane_q;
    assign completes_beat = &lane_q;
    always_ff @(posedge clk) begin
      if (pop && is_data) begin
        s_axis_tdata <= {token[7:0], s_axis_tdata[8*BYTES_PER_BEAT-1:8]};
        lane_q       <= lane_q + 1'b1;
      end
      if (rst) lane_q <= '0;
    end
  end

  always_ff @(posedge clk) begin
    if (beat_is_free) s_axis_tvalid <= pop && is_data && completes_beat;
    if (s_axis_tvalid && s_axis_tready) s_axis_tlast <= 1'b0;
    if (pop && is_last) s_axis_tlast <= 1'b1;
    credit_pending <= pop_packet || (credit_pending && !credit_sent);
    if (rst) {s_axis_tvalid, s_axis_tlast, credit_pending} <= '0;
  end
endmodule

`default_nettype wire
