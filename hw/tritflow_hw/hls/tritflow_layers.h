// The streaming layers that hls4ml lacks, or has only for special cases. A beat is one pixel,
// except that clone, add and the activations also accept a pixel that is split over several beats.
#ifndef TRITFLOW_LAYERS_H_
#define TRITFLOW_LAYERS_H_

#include "ap_int.h"
#include "hls_stream.h"
#include "nnet_types.h"

namespace tritflow {

// Pads the feature map with a constant, such as a zero point.
template <class data_T, class res_T, class CONFIG_T>
void pad(hls::stream<data_T> &data, hls::stream<res_T> &res) {
    for (int row = -CONFIG_T::top; row < CONFIG_T::rows + CONFIG_T::bottom; row++) {
        for (int column = -CONFIG_T::left; column < CONFIG_T::columns + CONFIG_T::right; column++) {
            #pragma HLS PIPELINE
            const bool inside =
                row >= 0 && row < CONFIG_T::rows && column >= 0 && column < CONFIG_T::columns;
            data_T in;
            res_T out;
            if (inside)
                in = data.read();
            for (int channel = 0; channel < CONFIG_T::channels; channel++) {
                #pragma HLS UNROLL
                out[channel] = CONFIG_T::value;
                if (inside)
                    out[channel] = in[channel];
            }
            res.write(out);
        }
    }
}

// The sum or the maximum of each window, for any kernel and stride. It keeps one accumulator
// per active window instead of a line buffer, so a global pool stores one pixel.
template <class data_T, class res_T, class CONFIG_T>
void pool(hls::stream<data_T> &data, hls::stream<res_T> &res) {
    typedef typename res_T::value_type value_t;
    const int active_rows = (CONFIG_T::kernel_rows - 1) / CONFIG_T::stride_rows + 1;
    const int active_columns = (CONFIG_T::kernel_columns - 1) / CONFIG_T::stride_columns + 1;
    res_T accumulators[active_rows][CONFIG_T::out_columns];
    #pragma HLS ARRAY_PARTITION variable=accumulators complete dim=1

    for (int row = 0; row < CONFIG_T::rows; row++) {
        for (int column = 0; column < CONFIG_T::columns; column++) {
            #pragma HLS PIPELINE
            const data_T in = data.read();
            for (int window = 0; window < active_rows * active_columns; window++) {
                const int out_row = row / CONFIG_T::stride_rows - window / active_columns;
                const int out_column = column / CONFIG_T::stride_columns - window % active_columns;
                const int kernel_row = row - out_row * CONFIG_T::stride_rows;
                const int kernel_column = column - out_column * CONFIG_T::stride_columns;
                if (out_row < 0 || out_row >= CONFIG_T::out_rows || out_column < 0 ||
                    out_column >= CONFIG_T::out_columns || kernel_row >= CONFIG_T::kernel_rows ||
                    kernel_column >= CONFIG_T::kernel_columns)
                    continue;
                res_T &result = accumulators[out_row % active_rows][out_column];
                for (int channel = 0; channel < CONFIG_T::channels; channel++) {
                    #pragma HLS UNROLL
                    const value_t value = in[channel];
                    if (kernel_row == 0 && kernel_column == 0)
                        result[channel] = value;
                    else if (!CONFIG_T::largest)
                        result[channel] += value;
                    else if (value > result[channel])
                        result[channel] = value;
                }
                if (kernel_row == CONFIG_T::kernel_rows - 1 &&
                    kernel_column == CONFIG_T::kernel_columns - 1)
                    res.write(result);
            }
        }
    }
}

// clamp(round((sum * multiplier + offset) / 2^shift)). Rounding adds one of two increments before
// the shift: the special one for an odd quotient if ties go to even, else for a negative total.
template <class data_T, class res_T, class CONFIG_T>
void requantise(hls::stream<data_T> &data, hls::stream<res_T> &res) {
    const int beats_per_pixel = CONFIG_T::channels / data_T::size;
    for (int beat = 0; beat < CONFIG_T::rows * CONFIG_T::columns * beats_per_pixel; beat++) {
        #pragma HLS PIPELINE
        const data_T in = data.read();
        res_T out;
        for (int lane = 0; lane < data_T::size; lane++) {
            #pragma HLS UNROLL
            const int channel = beat % beats_per_pixel * data_T::size + lane;
            const int shift = CONFIG_T::shift(channel);
            ap_int<CONFIG_T::total_bits> total =
                in[lane] * CONFIG_T::multiplier(channel) + CONFIG_T::offset(channel);
            const bool special = CONFIG_T::ties_to_even ? bool(total[shift]) : bool(total < 0);
            if (special)
                total += CONFIG_T::special_increment(channel);
            else
                total += CONFIG_T::increment(channel);
            total >>= shift;
            if (total < CONFIG_T::low)
                out[lane] = CONFIG_T::low;
            else if (total > CONFIG_T::high)
                out[lane] = CONFIG_T::high;
            else
                out[lane] = total;
        }
        res.write(out);
    }
}

// `low` plus the number of a channel's thresholds that sum * direction reaches.
template <class data_T, class res_T, class CONFIG_T>
void threshold(hls::stream<data_T> &data, hls::stream<res_T> &res) {
    const int beats_per_pixel = CONFIG_T::channels / data_T::size;
    for (int beat = 0; beat < CONFIG_T::rows * CONFIG_T::columns * beats_per_pixel; beat++) {
        #pragma HLS PIPELINE
        const data_T in = data.read();
        res_T out;
        for (int lane = 0; lane < data_T::size; lane++) {
            #pragma HLS UNROLL
            const int channel = beat % beats_per_pixel * data_T::size + lane;
            ap_int<data_T::value_type::width + 2> oriented_sum = in[lane];
            if (CONFIG_T::direction(channel) < 0)
                oriented_sum = -oriented_sum;
            out[lane] = CONFIG_T::low;
            for (int step = 0; step < CONFIG_T::steps; step++) {
                #pragma HLS UNROLL
                if (oriented_sum >= CONFIG_T::thresholds(channel * CONFIG_T::steps + step))
                    out[lane] += 1;
            }
        }
        res.write(out);
    }
}

template <class data_T> void write_copies(const data_T &) {}

template <class data_T, class... rest_T>
void write_copies(const data_T &in, hls::stream<data_T> &res, rest_T &...rest) {
    #pragma HLS INLINE
    res.write(in);
    write_copies(in, rest...);
}

// Writes each beat to every output.
template <class data_T, class res_T, class CONFIG_T, class... outputs_T>
void clone(hls::stream<data_T> &data, outputs_T &...outputs) {
    const int beats_per_pixel = CONFIG_T::channels / data_T::size;
    for (int beat = 0; beat < CONFIG_T::rows * CONFIG_T::columns * beats_per_pixel; beat++) {
        #pragma HLS PIPELINE
        const data_T in = data.read();
        res_T out;
        for (int lane = 0; lane < data_T::size; lane++) {
            #pragma HLS UNROLL
            out[lane] = in[lane];
        }
        write_copies(out, outputs...);
    }
}

template <class CONFIG_T, class res_T> void add_operands(res_T &, int) {}

// `first` is the index of the first lane's multiplier for the operand `data`.
template <class CONFIG_T, class res_T, class data_T, class... rest_T>
void add_operands(res_T &sums, int first, hls::stream<data_T> &data, rest_T &...rest) {
    #pragma HLS INLINE
    const data_T in = data.read();
    for (int lane = 0; lane < res_T::size; lane++) {
        #pragma HLS UNROLL
        sums[lane] += in[lane] * CONFIG_T::multipliers(first + lane);
    }
    add_operands<CONFIG_T>(sums, first + CONFIG_T::channels, rest...);
}

// The sum of each input times its multiplier for the channel. Partial sums may wrap around.
template <class data_T, class res_T, class CONFIG_T, class... inputs_T>
void add(hls::stream<res_T> &res, inputs_T &...inputs) {
    const int beats_per_pixel = CONFIG_T::channels / res_T::size;
    for (int beat = 0; beat < CONFIG_T::rows * CONFIG_T::columns * beats_per_pixel; beat++) {
        #pragma HLS PIPELINE
        res_T sums;
        for (int lane = 0; lane < res_T::size; lane++) {
            #pragma HLS UNROLL
            sums[lane] = 0;
        }
        add_operands<CONFIG_T>(sums, beat % beats_per_pixel * res_T::size, inputs...);
        res.write(sums);
    }
}

template <class res_T> void append_operands(res_T &, int) {}

template <class res_T, class data_T, class... rest_T>
void append_operands(res_T &out, int first, hls::stream<data_T> &data, rest_T &...rest) {
    #pragma HLS INLINE
    const data_T in = data.read();
    for (int channel = 0; channel < data_T::size; channel++) {
        #pragma HLS UNROLL
        out[first + channel] = in[channel];
    }
    append_operands(out, first + data_T::size, rest...);
}

// The channels of each input in turn.
template <class data_T, class res_T, class CONFIG_T, class... inputs_T>
void concatenate(hls::stream<res_T> &res, inputs_T &...inputs) {
    for (int pixel = 0; pixel < CONFIG_T::rows * CONFIG_T::columns; pixel++) {
        #pragma HLS PIPELINE
        res_T out;
        append_operands(out, 0, inputs...);
        res.write(out);
    }
}

// The channels from `start` on, as many as the output has.
template <class data_T, class res_T, class CONFIG_T>
void slice(hls::stream<data_T> &data, hls::stream<res_T> &res) {
    for (int pixel = 0; pixel < CONFIG_T::rows * CONFIG_T::columns; pixel++) {
        #pragma HLS PIPELINE
        const data_T in = data.read();
        res_T out;
        for (int channel = 0; channel < res_T::size; channel++) {
            #pragma HLS UNROLL
            out[channel] = in[CONFIG_T::start + channel];
        }
        res.write(out);
    }
}

// (value - zero_point) times the factor of its pixel.
template <class data_T, class res_T, class CONFIG_T>
void multiply(hls::stream<data_T> &data, hls::stream<res_T> &res) {
    for (int pixel = 0; pixel < CONFIG_T::rows * CONFIG_T::columns; pixel++) {
        #pragma HLS PIPELINE
        const data_T in = data.read();
        res_T out;
        for (int channel = 0; channel < CONFIG_T::channels; channel++) {
            #pragma HLS UNROLL
            const typename res_T::value_type centred = in[channel] - CONFIG_T::zero_point;
            out[channel] = centred * CONFIG_T::factors(pixel);
        }
        res.write(out);
    }
}

// Turns each pixel into a block: of copies if `replicates`, and otherwise of successive groups of
// its channels. A block's first row reads the pixel, and its other rows use a line buffer.
template <class data_T, class res_T, class CONFIG_T>
void expand(hls::stream<data_T> &data, hls::stream<res_T> &res) {
    data_T line[CONFIG_T::columns];
    data_T in;
    for (int row = 0; row < CONFIG_T::rows; row++) {
        for (int block_row = 0; block_row < CONFIG_T::block_rows; block_row++) {
            for (int column = 0; column < CONFIG_T::columns; column++) {
                for (int block_column = 0; block_column < CONFIG_T::block_columns; block_column++) {
                    #pragma HLS PIPELINE
                    if (block_column == 0 && block_row == 0) {
                        in = data.read();
                        line[column] = in;
                    } else if (block_column == 0) {
                        in = line[column];
                    }
                    const int position = block_row * CONFIG_T::block_columns + block_column;
                    const int first = CONFIG_T::replicates ? 0 : position * res_T::size;
                    res_T out;
                    for (int channel = 0; channel < res_T::size; channel++) {
                        #pragma HLS UNROLL
                        out[channel] = in[first + channel];
                    }
                    res.write(out);
                }
            }
        }
    }
}

// Stores the feature map, and writes one value per beat in channel, row, column order.
template <class data_T, class res_T, class CONFIG_T>
void transpose(hls::stream<data_T> &data, hls::stream<res_T> &res) {
    const int pixel_count = CONFIG_T::rows * CONFIG_T::columns;
    static data_T pixels[pixel_count]; // In C simulation, a large map would overflow the stack.
    #pragma HLS RESET variable=pixels off
    for (int pixel = 0; pixel < pixel_count; pixel++) {
        #pragma HLS PIPELINE
        pixels[pixel] = data.read();
    }
    for (int channel = 0; channel < CONFIG_T::channels; channel++) {
        for (int pixel = 0; pixel < pixel_count; pixel++) {
            #pragma HLS PIPELINE
            res_T out;
            out[0] = pixels[pixel][channel];
            res.write(out);
        }
    }
}

} // namespace tritflow

#endif
