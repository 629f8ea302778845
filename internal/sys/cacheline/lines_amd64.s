#include "go_asm.h"
#include "textflag.h"

// func storeLines(dst, src *byte, n int, head, tail *byte, fence bool)
TEXT ·storeLines(SB), NOSPLIT, $0-41
	MOVQ  dst+0(FP), DI
	MOVQ  src+8(FP), SI
	MOVQ  n+16(FP), CX
	MOVQ  head+24(FP), AX
	MOVQ  tail+32(FP), BX
	TESTQ CX, CX
	JZ    edges
	CMPB  ·active+level_store(SB), $const_storeAVX2
	JEQ   avx2
	JLT   sse2

avx512:
	// Z16 has no SSE alias, so it needs no VZEROUPPER.
	VMOVDQU64 (SI), Z16
	VMOVNTDQ  Z16, (DI)
	ADDQ      $const_Size, SI
	ADDQ      $const_Size, DI
	SUBQ      $const_Size, CX
	JNZ       avx512

edges:
	// AX is the next line to flush and BX the one after it; either may be nil.
	TESTQ AX, AX
	JNZ   edge
	TESTQ BX, BX
	JNZ   nextedge
	CMPB  fence+40(FP), $0
	JEQ   done
	SFENCE

done:
	RET

edge:
	CMPB ·active+level_flush(SB), $const_flushCLFLUSHOPT
	JEQ  clflushopt
	JLT  clflush
	CLWB (AX)
	JMP  nextedge

clflushopt:
	CLFLUSHOPT (AX)
	JMP        nextedge

clflush:
	CLFLUSH (AX)

nextedge:
	MOVQ BX, AX
	XORL BX, BX
	JMP  edges

avx2:
	VMOVDQU  (SI), Y0
	VMOVDQU  32(SI), Y1
	VMOVNTDQ Y0, (DI)
	VMOVNTDQ Y1, 32(DI)
	ADDQ     $const_Size, SI
	ADDQ     $const_Size, DI
	SUBQ     $const_Size, CX
	JNZ      avx2
	VZEROUPPER
	JMP      edges

sse2:
	MOVOU  (SI), X0
	MOVOU  16(SI), X1
	MOVOU  32(SI), X2
	MOVOU  48(SI), X3
	MOVNTO X0, (DI)
	MOVNTO X1, 16(DI)
	MOVNTO X2, 32(DI)
	MOVNTO X3, 48(DI)
	ADDQ   $const_Size, SI
	ADDQ   $const_Size, DI
	SUBQ   $const_Size, CX
	JNZ    sse2
	JMP    edges

// func flushLines(p *byte, n int, fence bool) (covered int)
TEXT ·flushLines(SB), NOSPLIT, $0-32
	MOVQ  p+0(FP), AX
	MOVQ  n+8(FP), CX
	LEAQ  (AX)(CX*1), BX   // the end
	ANDQ  $-const_Size, AX // the line to flush
	MOVQ  AX, DX           // the first line
	TESTQ CX, CX
	JZ    flushed
	CMPB  ·active+level_flush(SB), $const_flushCLFLUSHOPT
	JEQ   clflushopt
	JLT   clflush

clwb:
	CLWB (AX)
	ADDQ $const_Size, AX
	CMPQ AX, BX
	JCS  clwb

flushed:
	CMPB fence+16(FP), $0
	JEQ  done
	SFENCE

done:
	SUBQ DX, AX
	MOVQ AX, covered+24(FP)
	RET

clflushopt:
	CLFLUSHOPT (AX)
	ADDQ       $const_Size, AX
	CMPQ       AX, BX
	JCS        clflushopt
	JMP        flushed

clflush:
	CLFLUSH (AX)
	ADDQ    $const_Size, AX
	CMPQ    AX, BX
	JCS     clflush
	JMP     flushed

// func storeFence()
TEXT ·storeFence(SB), NOSPLIT, $0-0
	SFENCE
	RET

// func cpuid(leaf uint32) (eax, ebx uint32)
TEXT ·cpuid(SB), NOSPLIT, $0-16
	MOVL leaf+0(FP), AX
	XORL CX, CX
	CPUID
	MOVL AX, eax+8(FP)
	MOVL BX, ebx+12(FP)
	RET

// func prefetch(p *byte)
TEXT ·prefetch(SB), NOSPLIT, $0-8
	MOVQ       p+0(FP), AX
	PREFETCHT2 (AX)
	RET
