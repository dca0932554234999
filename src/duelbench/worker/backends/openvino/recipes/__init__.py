"""The passes of ``options.recipe=smooth`` and ``mixed``.

NNCF does the quantising. Smoothing and ranking are done here, since NNCF has one alpha for all
linear layers, and compiles the model anew for each layer that it ranks.
"""
