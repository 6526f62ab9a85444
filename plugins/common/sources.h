/* The files in kernels/, as text; embed.sh defines these. */
#ifndef GANTRY_GPU_SOURCES_H
#define GANTRY_GPU_SOURCES_H

extern const char source_activations[], source_attention[], source_attention_row[], source_base[],
    source_convolve[], source_encoder[], source_fold[], source_heads[], source_indexed[],
    source_map[], source_matvec[], source_narrow[], source_normalize[], source_packed[],
    source_pieces[], source_step_dense[], source_step_packed[], source_sums[], source_sweep[],
    source_tiled[], source_visible[], source_windows[];

#endif
