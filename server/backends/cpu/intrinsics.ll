declare $R @llvm.fmuladd.v$Nf64($R, $R, $R)
declare $R @llvm.fabs.v$Nf64($R)
declare $R @llvm.copysign.v$Nf64($R, $R)
declare $R @llvm.sqrt.v$Nf64($R)
declare $R @llvm.floor.v$Nf64($R)
declare $I @llvm.ctpop.v$Ni64($I)
declare $I @llvm.bitreverse.v$Ni64($I)
declare $I @llvm.ctlz.v$Ni64($I, i1)
declare $I @llvm.cttz.v$Ni64($I, i1)
declare void @llvm.prefetch.p0(ptr, i32, i32, i32)
declare double @gw_fold(i64, double, double) #0
declare void @gw_Factor(i64, ptr, i64) nounwind
declare void @gw_Substitute(i64, ptr, i64) nounwind
declare void @gw_SubstituteAdjoint(i64, ptr, i64) nounwind
!0 = !{!"branch_weights", i32 1, i32 1000000}
attributes #0 = { nounwind willreturn nonlazybind memory(none) }
