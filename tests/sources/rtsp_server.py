"""An RTSP camera on loopback, on GStreamer's server. It runs on the system's Python.

Arguments: port, width, height and password.
"""

import sys

import gi

gi.require_version("Gst", "1.0")
gi.require_version("GstRtspServer", "1.0")
from gi.repository import GLib, Gst, GstRtspServer  # noqa: E402

port, width, height, password = sys.argv[1:]
Gst.init(None)
camera = GstRtspServer.RTSPMediaFactory()
camera.set_launch(
    f"videotestsrc is-live=true ! video/x-raw,width={width},height={height},framerate=10/1"
    " ! openh264enc gop-size=5 ! rtph264pay name=pay0 config-interval=1"
)
rights = "user, media.factory.access=true, media.factory.construct=true"
camera.add_role_from_structure(Gst.Structure.new_from_string(rights))
token, auth = GstRtspServer.RTSPToken(), GstRtspServer.RTSPAuth()
token.set_string("media.factory.role", "user")
auth.add_basic(GstRtspServer.RTSPAuth.make_basic("pilot", password), token)
server = GstRtspServer.RTSPServer(address="127.0.0.1", service=port)
server.set_auth(auth)
server.get_mount_points().add_factory("/camera", camera)
server.attach(None)
print("ready", flush=True)
GLib.MainLoop().run()
