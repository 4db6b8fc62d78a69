// govmomi's vCenter simulator, which Debian ships only as a library. `vcsim CERTIFICATE KEY PASSWORD`
// prints its address, and serves until its standard input closes.
package main

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/url"
	"os"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

// Debian's release of the simulator has FindByUuid, but not FindAllByUuid.
type searchIndex struct{ mo.SearchIndex }

func (*searchIndex) FindAllByUuid(request *types.FindAllByUuid) soap.HasFault {
	found := new(types.FindAllByUuidResponse)
	for _, each := range simulator.Map.All("VirtualMachine") {
		machine := each.(*simulator.VirtualMachine)
		byBios := request.InstanceUuid == nil || !*request.InstanceUuid
		if request.VmSearch && byBios && machine.Config.Uuid == request.Uuid {
			found.Returnval = append(found.Returnval, machine.Self)
		}
	}
	return &methods.FindAllByUuidBody{Res: found}
}

func main() {
	model := simulator.VPX()
	defer model.Remove()
	if err := model.Create(); err != nil {
		log.Fatal(err)
	}
	for _, each := range simulator.Map.All("VirtualMachine") {
		config := each.(*simulator.VirtualMachine).Config
		config.CpuHotAddEnabled, config.MemoryHotAddEnabled = types.NewBool(true), types.NewBool(true)
		config.Hardware.MemoryMB = 4096
	}
	index := new(searchIndex)
	index.Self = *model.ServiceContent.SearchIndex
	simulator.Map.Put(index)
	certificate, err := tls.LoadX509KeyPair(os.Args[1], os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	model.Service.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	model.Service.Listen = &url.URL{Host: "127.0.0.1:0", User: url.UserPassword("resizer", os.Args[3])}
	server := model.Service.NewServer()
	defer server.Close()
	fmt.Println(server.URL.Host)
	io.Copy(io.Discard, os.Stdin)
}
