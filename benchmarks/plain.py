"""The same weights in the usual form: gather the neighbours, then project each one."""

import copy

import torch

from edge_train.nets.edge_layers import EdgeConv, SetAbstraction, on_edges
from edge_train.nets.gathering import gather
from edge_train.nets.point_layers import N2PAttention, SetMixing
from edge_train.nets.point_nets import MixingDown


class PlainAttention(N2PAttention):
    def attend(self, x, level):
        differences = gather(x, level.near) - x.unsqueeze(1)
        keys, values = differences @ self.key.weight, self.value(differences)
        scores = (keys @ self.query(x).unsqueeze(2)).squeeze(2) * self.scale
        return (torch.softmax(scores, 1).unsqueeze(1) @ values).squeeze(1)


class PlainMixing(SetMixing):
    def forward(self, x, points, centres, sets):
        around, offsets = gather(x, sets), gather(points, sets) - centres.unsqueeze(1)
        scores = self.score(torch.relu(self.contract(around) + self.position(offsets))).squeeze(2)
        mixed = torch.softmax(scores, 1).unsqueeze(1) @ self.value[0](around)
        return self.value[1:](mixed.squeeze(1))


class PlainMixingDown(MixingDown, PlainMixing):
    pass


class PlainAbstraction(SetAbstraction):
    def forward(self, x, fine, coarse):
        sets = coarse.kept(fine.near)
        offsets = (gather(fine.points, sets) - coarse.points.unsqueeze(1)) / self.radius
        weight = torch.cat([self.feature.weight, self.position.weight], 1)
        return on_edges(self.mlp, torch.cat([gather(x, sets), offsets], 2) @ weight.T).amax(1)


class PlainEdgeConv(EdgeConv):
    def forward(self, x, sets):
        around, own = gather(x, sets), x.unsqueeze(1).expand(-1, sets.shape[1], -1)
        weight = torch.cat([self.neighbour.weight, self.own.weight + self.neighbour.weight], 1)
        return on_edges(self.out, torch.cat([around - own, own], 2) @ weight.T).amax(1)


def plain_form(network):
    plain = copy.deepcopy(network)
    forms = {N2PAttention: PlainAttention, SetMixing: PlainMixing, MixingDown: PlainMixingDown}
    forms |= {SetAbstraction: PlainAbstraction, EdgeConv: PlainEdgeConv}
    for module in plain.modules():
        module.__class__ = forms.get(type(module), type(module))
    return plain
