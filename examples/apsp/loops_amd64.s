//go:build !purego && !noasm

#include "textflag.h"

// A vector holds one feature of a tile's four points. No slice is empty.

// POINT adds to sum the terms between one point of a and the four of b, which are in Y4.
#define POINT(offset, sum, TERM) \
	VBROADCASTSD offset(SI), Y5 \
	VSUBPD       Y4, Y5, Y5     \
	TERM                        \
	VADDPD       Y5, sum, sum

#define FEATURE(TERM) \
	VMOVUPD (DI), Y4    \
	POINT(0, Y0, TERM)  \
	POINT(8, Y1, TERM)  \
	POINT(16, Y2, TERM) \
	POINT(24, Y3, TERM) \
	ADDQ    $32, SI     \
	ADDQ    $32, DI     \
	SUBQ    $4, CX

#define ABSOLUTE VANDPD Y6, Y5, Y5
#define SQUARED VMULPD Y5, Y5, Y5

// func sumDifferencesAVX2(a, b []float64, squared bool) (sums square)
TEXT ·sumDifferencesAVX2(SB), NOSPLIT, $0-184
	MOVQ     a_base+0(FP), SI
	MOVQ     a_len+8(FP), CX
	MOVQ     b_base+24(FP), DI
	VXORPD   Y0, Y0, Y0
	VXORPD   Y1, Y1, Y1
	VXORPD   Y2, Y2, Y2
	VXORPD   Y3, Y3, Y3
	VPCMPEQQ Y6, Y6, Y6
	VPSRLQ   $1, Y6, Y6          // all bits but the sign
	CMPB     squared+48(FP), $0
	JNE      l2

l1:
	FEATURE(ABSOLUTE)
	JG  l1
	JMP done

l2:
	FEATURE(SQUARED)
	JG l2

done:
	LEAQ    sums+56(FP), AX
	VMOVUPD Y0, (AX)
	VMOVUPD Y1, 32(AX)
	VMOVUPD Y2, 64(AX)
	VMOVUPD Y3, 96(AX)
	VZEROUPPER
	RET

// func shortenAVX2(row, onward []float64, toPivot float64)
TEXT ·shortenAVX2(SB), NOSPLIT, $0-56
	MOVQ         row_base+0(FP), DI
	MOVQ         row_len+8(FP), CX
	MOVQ         onward_base+24(FP), SI
	VBROADCASTSD toPivot+48(FP), Y0
	XORQ         AX, AX

next:
	VADDPD  (SI)(AX*8), Y0, Y1
	VMINPD  (DI)(AX*8), Y1, Y1
	VMOVUPD Y1, (DI)(AX*8)
	ADDQ    $4, AX
	CMPQ    AX, CX
	JL      next
	VZEROUPPER
	RET
