from torch import nn

from baselines import register


@register("my-net", bottleneck="encoder")
def my_net(num_classes: int) -> nn.Module:
    net = nn.Sequential()
    net.encoder = nn.Sequential(nn.Conv2d(3, 32, 8, stride=8), nn.BatchNorm2d(32), nn.ReLU())
    net.decoder = nn.ConvTranspose2d(32, num_classes, 8, stride=8)
    return net
