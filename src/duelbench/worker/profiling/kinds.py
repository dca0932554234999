"""The kind of an operator, from the name that PyTorch, TensorFlow, ONNX, OpenVINO or XLA gives it.

A name that is not listed here is ``unattributed``, and never guessed.
"""

import functools
import re

from duelbench.core.profiles import ATTENTION, ELEMENTWISE, MATMUL, MOVEMENT, UNATTRIBUTED

#: What sets a variant apart from the operator that it is a variant of.
_PREFIXES = re.compile("^(mkldnn|mkl|native|fused|foreach|unsafe|safe|resource|apply|keras)+")
_SUFFIXES = re.compile(r"(backward(data)?|grad|nd|[123]d|v\d|forcpu|withindices)+$")
#: A name that holds one of these is of that kind, whatever has been fused to it.
_PARTS = {
    ATTENTION: re.compile("attention|^sdpa|^mha$"),
    MATMUL: re.compile("matmul|gemm|fullyconnected|convolution|^q?conv(?!ert)|q(linear)?conv"),
}

_NAMES = {
    MATMUL: """
        mm addmm addmv mv dot linear qlinear linearpointwise qlinearpointwise lineardynamic intmm
        groupedmm weightint8packmm weightint4packmm einsum lstm gru rnnlayer rnncell rnnseq
        depthwiseconv2dnative qkvprojection llmmlp conv addmmactivation
    """,
    ATTENTION: "bmm baddbmm softmax biassoftmax maskedsoftmax",
    ELEMENTWISE: """
        abs add addn addcdiv addcmul adam adamw all amax amin aminmax and any argmax argmin
        assignaddvariableop assignsubvariableop avgpool adaptiveavgpool batchnorm
        batchnormalization batchnormlegitnotraining bernoulli biasadd biasgelu ceil clamp clampmin
        clampmax clip compare cos crossentropyloss cumsum cumulativesum dequantize dequantizelinear
        div divide dropout dynamicquantizelinear eltwise elu embedlayernormalization eq equal erf
        erfc exp exponential fakequantize fastgelu floor floordiv floormod ge gelu globalaveragepool
        greater greaterequal greaterorequal groupnorm gt hardsigmoid hardswish instancenorm
        instancenormalization interpolate isfinite isin isinf isnan layernorm layernormalization le
        leakyrelu lerp less lessequal lessorequal linalgvectornorm log log1p logicaland logicalnot
        logicalor logsoftmax lt maskedfill math max maximum maxpool mean min minimum mod mul
        multiply mvn ne neg negate nllloss nlllossforward norm normalizel2 not notequal or pooling
        pow power prod qlinearadd qlinearglobalaveragepool qlinearmul quantizelinear quickgelu
        randomuniform realdiv reciprocal reduce reducel2 reducemax reducemean reducemin reduceprod
        reducesum reducewindow relu relu6 resize rms rmsnorm rope rotaryembedding round rsqrt rsub
        select sigmoid sign silu simplifiedlayernormalization sin skiplayernormalization
        skipsimplifiedlayernormalization softplus sort sparsesoftmaxcrossentropywithlogits sqrt
        square squareddifference sub subtract sum swish tanh topk tril trilu triu where xor
        diff unsortedsegmentsum chooseqparamsaffine quantizeaffine dequantizeaffine
        transformbiasrescaleqkv
    """,
    MOVEMENT: """
        alias arange asstrided assert assignvariableop bitcast broadcast broadcastto cast cat chunk
        clone concat concatenate concatenation const constant constantofshape constantpad contiguous
        convert copy detach dynamicslice dynamicupdateslice eagerconst embedding embeddingdense
        empty emptylike emptystrided enter exit expand expandas expanddims fill flatten flip full
        fulllike gather gatherblockquantized gatherelements gettupleelement identity identityn index
        indexadd indexcopy indexput indexselect input iota isnonzero item liftfresh
        localscalardense loopcond merge narrow newempty newfull newones newzeros nextiteration noop
        nonzero onehot ones oneslike output pack pad parameter permute range readvariableop
        reorder reorderinput reorderoutput repeat repeatinterleave reshape resolveconj resolveneg
        resulttype reverse roll scalartensor scatter scatterelements scatterupdate shape shapeof
        size slice split splitv splitwithsizes squeeze stack stopgradient stridedslice switch t
        tensorscatterupdate tile to tocopy transpose tuple typeas unbind unflatten unpack unsqueeze
        tensorlistfromtensor tensorlistgetitem tensorlistreserve tensorlistsetitem tensorliststack
        view viewas xladynamicupdateslice zero zeros zeroslike
    """,
}
_KINDS_BY_NAME = {name: kind for kind, names in _NAMES.items() for name in names.split()}


@functools.cache
def kind_of(operator: str) -> str:
    """Return the kind of an operator such as ``aten::add_``, ``_MklMatMul`` or ``AddV2``."""
    plain = re.sub("[^a-z0-9]", "", operator.rpartition("::")[2].lower())
    without_prefixes = _PREFIXES.sub("", plain)
    for name in (plain, without_prefixes, _SUFFIXES.sub("", without_prefixes)):
        if name in _KINDS_BY_NAME:
            return _KINDS_BY_NAME[name]
    return next((kind for kind, parts in _PARTS.items() if parts.search(plain)), UNATTRIBUTED)
