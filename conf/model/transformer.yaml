_target_: toolkit.nn.Transformer
width: 128
layers: 4
heads: 4
head_size: null     # null is width / heads
kv_heads: 1
hidden: null        # null is 4 × width
dropout: 0.0
logit_cap: 30.0
init_std: null      # draw every weight from a normal with this standard deviation
