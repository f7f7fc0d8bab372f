package kernel

import "golang.org/x/sys/cpu"

func vectorSets() []*Set {
	var sets []*Set
	if cpu.X86.HasAVX512F && cpu.X86.HasAVX512BW && cpu.X86.HasAVX512DQ && cpu.X86.HasAVX512VL && cpu.X86.HasAVX512VNNI {
		sets = append(sets, &Set{
			Name: "avx512", tileRows: 12, floatCols: 32,
			mulInt8: mulInt8AVX512, mulFloat: mulFloatAVX512, rotate: rotateAVX512, round: roundAVX512,
			swiGLU: swiGLUAVX512, softmax: softmaxAVX512, rope: ropeAVX512, gelu: geluAVX512, layerNorm: layerNormAVX512,
		})
	}
	if !cpu.X86.HasAVX2 || !cpu.X86.HasFMA {
		return sets
	}
	avx2 := Set{
		Name: "avx2", tileRows: 6, floatCols: 16, narrow: &narrowKernels{spreadAVX2, groupSquaresAVX2},
		mulInt8: mulInt8AVX2, mulFloat: mulFloatAVX2, rotate: rotateAVX2, round: roundAVX2,
		swiGLU: swiGLUAVX2, softmax: softmaxAVX2, rope: ropeAVX2, gelu: geluAVX2, layerNorm: layerNormAVX2,
	}
	if cpu.X86.HasAVXVNNI {
		vnni := avx2
		vnni.Name, vnni.mulInt8, vnni.narrow = "avxvnni", mulInt8AVXVNNI, nil
		sets = append(sets, &vnni)
	}
	return append(sets, &avx2)
}
