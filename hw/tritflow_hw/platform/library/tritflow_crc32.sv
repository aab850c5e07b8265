// A bit-serial CRC-32 as in zlib, least significant bit first, over everything since `clear`.
//
// While `rotate` is high, each step presents the next bit of the checksum on `checksum_bit`, and
// 32 steps restore the state. So one running checksum can follow any number of packets.
`default_nettype none

module tritflow_crc32 (
    input  wire clk,
    input  wire clear,
    input  wire step,
    input  wire rotate,
    input  wire data_bit,
    output wire checksum_bit
);
  localparam logic [31:0] POLYNOMIAL = 32'hEDB8_8320;

  logic [31:0] state_q;
  wire feedback = !rotate && state_q[0] != data_bit;
  assign checksum_bit = !state_q[0];

  always_ff @(posedge clk) begin
    if (clear) state_q <= '1;
    else if (step) state_q <= {rotate && state_q[0], state_q[31:1]} ^ (feedback ? POLYNOMIAL : '0);
  end
endmodule

`default_nettype wire
